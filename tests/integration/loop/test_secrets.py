"""Secrets in what a user's code says, in whole runs."""

import asyncio
import logging

import pytest

from outlast import Agent, Media, NotReady, Store, ToolError, Webhook, tool
from outlast.toolkit.tool import Intent
from outlast.toolkit.toolset import Toolset
from support import MODEL, call, calls, eventually, histories, next_request, say, turns

SAID = "503 for url 'https://api.example.com/v1?key=abc123' with sk-live-98765"
SHOWN = "503 for url 'https://api.example.com/v1?key=[hidden]' with [hidden]"


def fail(*_, **__):
    raise RuntimeError(SAID)


@pytest.fixture
def kept(client, model_server, caplog, monkeypatch, store_url):
    """Checks all that the model, the store, the history and the log have had, and gives the entries."""
    monkeypatch.setenv("SHOP_API_KEY", "sk-live-98765")
    caplog.set_level(logging.INFO)
    store = Store(store_url)

    async def check(run):
        entries = str(await store.entries(run.id))
        history = str([each.events for each in await histories(client, run.id)])
        everything = entries + history + caplog.text + str([each.body for each in model_server.requests])
        assert "abc123" not in everything
        assert "98765" not in everything
        return entries

    yield check
    store.close()


async def test_errors_results_reasons_and_logs_hide_secrets(serve, model_server, kept, caplog):
    waits = [NotReady(0, SAID)]

    @tool(read_only=True)
    def speak(way: str) -> object:
        logging.getLogger("client").info("GET %s", SAID)
        if way == "wait" and waits:
            raise waits.pop()
        if way == "refuse":
            raise ToolError(SAID)
        return fail() if way == "raise" else {"said": SAID, "signed with": "hook-s3cret"}

    examined = tool(lambda: "", name="examined", intent=fail)
    ways = [call("speak", way=way) for way in ("raise", "refuse", "wait")]
    model_server.respond = turns(calls(*ways, call("examined")), *[say("Done.")] * 5)
    agent = Agent("a", model=MODEL, tools=[speak, examined], checks=[lambda: (False, SAID), fail])
    webhook = Webhook(url=model_server.url, secret="hook-s3cret", events=["request.opened"])
    run = await (await serve(agent, webhook=webhook)).start("a", "Go.")
    result = await run.result()

    assert [each.result for each in await run.tool_calls()] == [
        f"RuntimeError: {SHOWN}",
        SHOWN,
        f'{{"said":"{SHOWN}","signed with":"[hidden]"}}',
        f"The call could not be examined: RuntimeError: {SHOWN}",
    ]
    assert result.outcome.verified.reason.count(SHOWN) == 2
    assert f"GET {SHOWN}" in caplog.text
    assert f"in fail\n    raise RuntimeError(SAID)\nRuntimeError: {SHOWN}" in caplog.text
    await kept(run)


async def test_a_preview_and_a_late_result_hide_secrets(serve, model_server, kept):
    finish = asyncio.Event()

    @tool(timeout=0.1, intent=lambda ctx: Intent(preview=lambda: SAID))
    async def slow() -> str:
        await finish.wait()
        return SAID

    model_server.respond = turns(call("slow"), say("Done."))
    run = await (await serve(Agent("a", model=MODEL, tools=[slow]))).start("a", "Go.")
    approval = await next_request(run)
    assert approval.preview == SHOWN
    await approval.approve()

    async def recorded(what):
        return what in await kept(run)

    await eventually(lambda: recorded("recovery"))
    finish.set()
    await eventually(lambda: recorded("LateResult"))


async def test_a_text_file_in_a_result_hides_secrets(serve, model_server, kept):
    @tool(read_only=True)
    def export() -> Media:
        return Media(data=SAID.encode(), media_type="text/plain")

    model_server.respond = turns(call("export"), say("Done."))
    run = await (await serve(Agent("a", model=MODEL, tools=[export]))).start("a", "Go.")
    await run.result()

    ((file,),) = (each.media for each in await run.tool_calls())
    assert file.data.decode() == SHOWN


class Broken(Toolset):
    name = "broken"

    async def tools(self):
        fail()

    async def aclose(self): ...


@pytest.mark.parametrize("options", [{"workspace": fail}, {"tools": [Broken()]}])
async def test_a_workspace_or_toolset_that_fails_hides_secrets(serve, kept, options):
    run = await (await serve(Agent("a", model=MODEL, **options))).start("a", "Go.")

    assert (await run.result()).outcome.error.message.endswith(SHOWN)
    await kept(run)
