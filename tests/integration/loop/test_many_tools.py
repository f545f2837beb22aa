"""Tools that are found by search and loaded on demand."""

import json
from itertools import pairwise

import pytest

from outlast import Agent, Policy, tool
from support import MODEL, call, calls, error, kinds, say, turns

CLAUDE, GPT = "anthropic:claude-sonnet-5-5", "openai:gpt-6.1-sol"


@tool(read_only=True)
def act(id: int = 0) -> str:
    """Work on one record of the company's system, which is named by the id that the system gave it."""
    return "Did it."


NOUNS = [*(f"record{n}" for n in range(48)), "invoice", "ticket"]
TOOLS = [act.replace(name=f"{verb}_{noun}") for noun in NOUNS for verb in ("get", "list", "create", "delete")]
SCRIPT = (
    calls(call("find_tools", query="get_invoice"), call("read_result", id=1)),
    call("get_invoice"),
    call("find_tools", query="list_ticket get_invoice"),
    say("Done."),
)


def cached(request):
    """What a provider's cache goes by, in order."""
    body = json.loads(request.raw.replace(b',"cache_control":{"type":"ephemeral"}', b""))
    tools = [each for each in body["tools"] if not each.get("defer_loading")]
    rest = body.get("messages") or body["input"]
    return [tools, body.get("system") or body["instructions"], *(rest if isinstance(rest, list) else ())]


@pytest.mark.parametrize("model", [MODEL, CLAUDE, GPT])
async def test_two_hundred_tools_cost_little_and_are_loaded_by_search(serve, model_server, model):
    model_server.respond = turns(*SCRIPT)
    runs = await serve(Agent("a", model=model, tools=TOOLS, keep_loaded=["get_ticket"]))

    assert (await (await runs.start("a", "Go.")).result()).ok

    requests, always = model_server.requests, ["get_ticket", "read_result", "find_tools"]
    assert len(requests[0].raw) < 10_000
    loaded = [[], ["get_invoice"], ["get_invoice"], ["get_invoice", "list_ticket"]]
    assert [each.visible_tools for each in requests] == [always + each for each in loaded]
    assert requests[-1].tool_results[2] == "Did it."
    for before, after in pairwise(requests) if model != MODEL else ():
        assert cached(after)[: len(cached(before))] == cached(before)


@pytest.mark.parametrize(("model", "said"), [(CLAUDE, "defer_loading: not permitted"), (GPT, "Bad input.")])
async def test_a_server_that_refuses_late_tools_gets_them_in_its_list(serve, model_server, model, said):
    script, refused = turns(*SCRIPT), []

    def respond(request):
        if b"defer_loading" in request.raw or b"additional_tools" in request.raw:
            refused.append(request)
            return error(400, said)
        return script(request)

    model_server.respond = respond
    runs = await serve(Agent("a", model=model, tools=TOOLS))

    assert (await (await runs.start("a", "Go.")).result()).ok
    assert model_server.requests[-1].tool_names[-2:] == ["get_invoice", "list_ticket"]
    assert len(refused) == 1


async def test_what_is_found_or_called_stays_loaded_after_compaction_on_a_new_worker_and_in_a_fork(
    serve, model_server
):
    script = [
        call("find_tools", query="delete"),
        call("find_tools", query="create_ticket"),
        call("list_invoice"),
        *(calls(call("list_invoice", id=n), text="Thinking. " * 900) for n in range(1, 5)),
    ]
    model_server.respond = lambda request: script.pop(0) if script and request.tool_names else say("Done.")
    agent = Agent("a", model=CLAUDE, tools=TOOLS, context_window=12_000)
    runs = await serve(agent)
    run = await runs.start("a", "Go.", policy=Policy(deny=["tool:delete_*"]))
    assert (await run.result()).ok
    before = model_server.requests[-1].visible_tools

    runs = await serve(agent)
    await (await runs.fork(run.id, "Again.")).result()

    assert any(each.cut.before for each in await kinds(runs, run, "compaction"))
    assert model_server.requests[-1].visible_tools == before
    assert before[-2:] == ["create_ticket", "list_invoice"]
    assert not [name for name in before if name.startswith("delete")]
    assert (await kinds(runs, run, "result"))[2].text == "Did it."
