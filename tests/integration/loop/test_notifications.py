"""Webhooks, received by a server of the test's own."""

import json
import logging
from datetime import timedelta

import pytest
import standardwebhooks
from temporalio.client import WorkflowFailureError

from outlast import Agent, InvalidInput, OutlastPlugin, Policy, Webhook, tool
from support import MODEL, call, error, eventually, histories, next_request, reaches, say, turns
from support.deadlines import longer_and_longer
from support.receiver import receiving


@tool
async def pay(memo: str) -> str:
    return "Paid."


@pytest.fixture
async def receiver(model_server):
    model_server.respond = turns(call("pay", memo="PRIVATE"), say("PRIVATE"))
    async with receiving() as receiver:
        yield receiver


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


@pytest.mark.parametrize("how", ["terminated", "rolled over", "resumed", "timed out"])
async def test_a_run_that_temporal_closes_is_announced_once_with_nobody_looking(serve, receiver, client, how):
    webhook = Webhook(url=receiver.url, secret="key", events=["run.ended"])
    agent = Agent("a", model=MODEL, tools=[pay])
    runs = await serve(agent, webhook=webhook, rollover_events=5 if how == "rolled over" else 1000)
    for seconds in longer_and_longer(2):
        handle = await client.start_workflow(
            "AgentRun",
            {"agent": "a", "task": "Pay."},
            id=f"{runs.task_queue}{seconds}",
            task_queue=runs.task_queue,
            execution_timeout=timedelta(seconds=seconds) if how == "timed out" else None,
        )
        if how != "timed out":
            await eventually(runs.store.requests)
            break
        with pytest.raises(WorkflowFailureError):
            await handle.result()
        if len((await handle.fetch_history()).events) > 10:
            break
    if how == "resumed":
        await serve.stop()
    if how != "timed out":
        await client.get_workflow_handle(handle.id).terminate()
    if how == "resumed":
        await client.start_workflow("AgentRun", {"resume": True}, id=handle.id, task_queue=runs.task_queue)
        runs = await serve(agent, webhook=webhook)

    def endings():
        found = (json.loads(body) for _, body in receiver.got)
        return sorted(each["summary"]["outcome"] for each in found if each["run_id"] == handle.id)

    expected = ["done", "failed"] if how == "resumed" else ["failed"]
    await eventually(lambda: len(endings()) >= len(expected))
    execution = (await client.get_workflow_handle(handle.id).describe()).run_id
    if how != "rolled over":
        await client.get_workflow_handle(f"outlast-watch-{execution}").result()
    assert endings() == expected
    assert await runs.store.requests() == []


async def test_a_run_with_no_webhook_or_sub_agent_has_no_watch(serve, model_server, client):
    model_server.respond = turns(say("Done."))
    run = await (await serve(Agent("a", model=MODEL))).start("a", "Go.")
    await run.result()

    (history,) = await histories(client, run.id)
    assert "OutlastWatch" not in history.to_json()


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
