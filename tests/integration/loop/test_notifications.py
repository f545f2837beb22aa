"""Webhooks, received by a server of the test's own."""

import json
import logging

import pytest
import standardwebhooks
from aiohttp import web

from outlast import Agent, InvalidInput, OutlastPlugin, Policy, Webhook, tool
from support import MODEL, call, error, eventually, histories, next_request, reaches, say, turns
from support.deadlines import longer_and_longer


@tool
async def pay(memo: str) -> str:
    return "Paid."


class Receiver:
    def __init__(self):
        self.got, self.down, self.refused = [], False, 0

    async def take(self, request):
        if self.down:
            self.refused += 1
            return web.Response(status=503)
        self.got.append((dict(request.headers), await request.read()))
        return web.Response()

    def events(self):
        return [json.loads(body)["event"] for _, body in self.got]


@pytest.fixture
async def receiver(model_server):
    model_server.respond = turns(call("pay", memo="PRIVATE"), say("PRIVATE"))
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/hook/hunter2", receiver.take)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    receiver.url = f"http://127.0.0.1:{runner.addresses[0][1]}/hook/hunter2"
    yield receiver
    await runner.cleanup()


async def test_a_request_its_coming_expiry_and_the_ending_are_each_sent_once_signed(serve, receiver):
    webhook = Webhook(url=receiver.url, secret="key", console_url="https://console.example/")
    for seconds in longer_and_longer(4):
        receiver.got.clear()
        policy = Policy(request_timeout=seconds)
        runs = await serve(Agent("a", model=MODEL, tools=[pay], policy=policy), webhook=webhook)
        run = await runs.start("a", "PRIVATE", id=f"{runs.task_queue}{seconds}/1", labels={"tenant": "x"})
        await eventually(lambda: len(receiver.got) >= 2)
        in_time = [request for request in await runs.inbox() if (await request.approve()).accepted]
        await eventually(lambda: "run.ended" in receiver.events())
        if in_time:
            break
    (request,) = in_time

    assert receiver.events() == ["request.opened", "request.expiring", "run.ended"]
    opened, _, ended = (json.loads(body) for _, body in receiver.got)
    assert (opened["link"], opened["tool"]) == (f"https://console.example/#/inbox/{request.id}", "pay")
    assert (ended["link"].endswith("%2F1"), ended["summary"]["ok"], ended["labels"]) == (
        True,
        True,
        {"tenant": "x"},
    )
    for headers, body in receiver.got:
        assert standardwebhooks.Webhook("key").verify(body, headers)["run_id"] == run.id
        assert b"PRIVATE" not in body


async def test_a_stall_is_announced_once_with_its_cause(serve, receiver, model_server):
    model_server.respond = turns(call("pay", memo="x"), error(401, "Key revoked"))
    agent = Agent("a", model=MODEL, tools=[pay], policy=Policy(allow=["tool:pay"]))
    runs = await serve(agent, webhook=Webhook(url=receiver.url, secret="key"))
    run = await runs.start("a", "Go.")
    for tries in (1, 2, 3):
        await reaches(runs, run, "stalled", tries)
        await run.wake()
    await eventually(receiver.events)
    await run.cancel()
    await eventually(lambda: "run.ended" in receiver.events())

    assert receiver.events() == ["run.stalled", "run.ended"]
    assert "Key revoked" in json.loads(receiver.got[0][1])["why"]


@pytest.mark.parametrize(
    ("secret", "receivers"),
    [
        ("whsec_c2lnbmluZyBrZXk=", ["whsec_c2lnbmluZyBrZXk=", b"signing key"]),
        ("whsec_c2lnbmluZyBrZXk", ["whsec_c2lnbmluZyBrZXk"]),
        ("c2lnbmluZyBrZXk=", ["c2lnbmluZyBrZXk=", "whsec_c2lnbmluZyBrZXk=", b"c2lnbmluZyBrZXk="]),
        ("change me", ["change me", b"change me"]),
        # The library itself refuses these two as strings.
        ("seven", [b"seven"]),
        ("clé secrète", ["clé secrète".encode()]),
    ],
)
async def test_the_standard_library_verifies_every_form_of_secret(serve, receiver, secret, receivers):
    runs = await serve(Agent("a", model=MODEL, tools=[pay]), webhook=Webhook(url=receiver.url, secret=secret))
    await runs.start("a", "Pay.")

    ((headers, body),) = await eventually(lambda: receiver.got)

    for each in receivers:
        assert standardwebhooks.Webhook(each).verify(body, headers)["event"] == "request.opened"
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(b"another").verify(body, headers)


@pytest.mark.parametrize("secret", ["whsec_", "whsec_hunter2xy", "whsec_hunter2é", "whsk_hunter2A"])
def test_a_secret_that_cannot_sign_is_refused_and_not_repeated(secret):
    with pytest.raises(ValueError, match="openssl rand") as caught:
        Webhook(url="https://example.com", secret=secret)
    assert "hunter2" not in str(caught.value)


async def test_a_receiver_that_is_down_holds_no_run_and_gets_all_later(serve, receiver, client, caplog):
    caplog.set_level(logging.INFO)
    receiver.down = True
    runs = await serve(Agent("a", model=MODEL, tools=[pay]), webhook=Webhook(url=receiver.url, secret="key"))
    run = await runs.start("a", "Pay.")
    request = await next_request(run)
    await request.approve()
    assert (await run.result()).ok
    await eventually(lambda: receiver.refused >= 2)

    receiver.down = False
    await eventually(lambda: len(receiver.got) >= 2)

    assert sorted(receiver.events()) == ["request.opened", "run.ended"]
    (history,) = await histories(client, f"outlast-notify-{request.id}")
    assert "hunter2" not in history.to_json() + caplog.text


async def test_slack_gets_plain_text_and_a_link(serve, receiver, monkeypatch):
    monkeypatch.setenv("OUTLAST_WEBHOOK_URL", receiver.url)
    monkeypatch.setenv("OUTLAST_WEBHOOK_FORMAT", "slack")
    runs = await serve(Agent("<!channel>", model=MODEL, tools=[pay]))
    await runs.start("<!channel>", "Pay.")

    ((_, body),) = await eventually(lambda: receiver.got)

    assert json.loads(body)["text"].startswith("&lt;!channel&gt; has a new approval request about pay.")
    assert b"#/inbox/req_" in body


def test_a_json_webhook_needs_a_secret_and_its_address_stays_out_of_the_error(monkeypatch):
    monkeypatch.setenv("OUTLAST_WEBHOOK_URL", "https://example.test/hunter2")
    with pytest.raises(InvalidInput, match="OUTLAST_WEBHOOK_SECRET") as caught:
        OutlastPlugin()
    assert "hunter2" not in str(caught.value)
