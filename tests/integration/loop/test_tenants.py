"""Agents whose instructions, model, settings and tools are functions of the context."""

import asyncio
import logging
from dataclasses import replace

import pytest

from outlast import (
    Agent,
    Blocked,
    Budget,
    Guards,
    InvalidInput,
    ModelSettings,
    Policy,
    Runs,
    ToolContext,
    tool,
)
from outlast.checks import CheckContext
from outlast.toolkit import Intent, Toolset, files
from support import MODEL, call, calls, error, eventually, histories, kinds, next_request, say, turns

KEYS = {"acme": "acme-4f9a81c07be2", "bolt": "bolt-77d03e5a19cc"}


@tool(read_only=True)
def orders(ctx: ToolContext[dict]) -> str:
    return f"The orders of {ctx.context}, read with {ctx.deps[ctx.context]}."


def refund(ctx: ToolContext) -> str:
    return f"Refunded for {ctx.context}."


async def settings(ctx):
    return ModelSettings(api_key=ctx.deps[ctx.context])


support = Agent(
    "support",
    model=lambda ctx: f"openai-chat:model-of-{ctx.context}",
    instructions=lambda ctx: f"You work for {ctx.context}.",
    settings=settings,
    tools=lambda ctx: [orders, refund] if ctx.context == "acme" else [orders],
)
gentler = replace(support, description="A copy that a module defines.")


def key_of(request):
    return request.headers["authorization"].removeprefix("Bearer ")


async def test_each_tenant_has_its_own_prompt_model_key_and_tools_and_keeps_its_prefix(serve, model_server):
    model_server.respond = turns(call("orders"), say("Done."))
    runs = await serve(support, deps=KEYS)

    started = [await runs.start(support, name, context=name) for name in KEYS]

    for name, run in zip(KEYS, started, strict=True):
        assert (await run.result()).ok
        first, second = (each for each in model_server.requests if each.task == name)
        assert (first.instructions, first.body["model"]) == (f"You work for {name}.", f"model-of-{name}")
        assert key_of(first) == key_of(second) == KEYS[name]
        assert ("refund" in first.tool_names) is (name == "acme")
        assert second.raw.startswith(first.raw.removesuffix(b"]}"))
        assert second.tool_results == [f"The orders of {name}, read with [hidden]."]
        assert (await run.summary()).model == (await run.info()).model == f"openai-chat:model-of-{name}"


async def test_a_bad_key_stalls_only_its_tenant_until_it_is_rotated_and_is_kept_nowhere(
    serve, model_server, client, outlast_home, caplog
):
    caplog.set_level(logging.DEBUG)
    keys, script = dict(KEYS), turns(call("orders"), say("Done."))

    def respond(request):
        refused = request.turn and key_of(request) == KEYS["acme"]
        return error(401, f"Incorrect API key provided: {key_of(request)}") if refused else script(request)

    model_server.respond = respond
    runs = await serve(support, deps=keys)
    run = await runs.start(support, "Go.", context="acme")
    why = await eventually(lambda: why_stalled(run))

    assert "the api_key of its settings" in why
    assert (await (await runs.start(support, "Go.", context="bolt")).result()).ok
    keys["acme"] = "acme-rotated-5521e0"
    assert (await run.result()).ok
    assert key_of(model_server.requests[-1]) == keys["acme"]
    kept = [path.read_bytes() for path in outlast_home.glob("store.db*")] + [caplog.text.encode()]
    kept += [each.model_dump_json().encode() for each in await runs.store.entries(run.id)]
    kept += [event.SerializeToString() for each in await histories(client, run.id) for event in each.events]
    assert not [key for key in (*KEYS.values(), keys["acme"]) if key.encode() in b"".join(kept)]


async def test_a_tenants_key_is_hidden_in_whatever_users_code_says(serve, model_server, outlast_home):
    def leaks(*_):
        raise Blocked(f"Refused {KEYS['acme']}.")

    class Guard:
        on_call = leaks

    tools = [
        orders,
        tool(refund, name="judged", ask_if=leaks),
        tool(refund, name="inspected", intent=leaks),
        tool(refund, name="previewed", intent=lambda ctx: Intent(preview=leaks)),
        tool(refund, name="guided", instructions=f"Refused {KEYS['acme']}."),
    ]
    model_server.respond = turns(calls(*(call(each.name) for each in tools[:4])), say("Done."))
    agent = replace(
        support, tools=tools, hooks=Guard(), checks=[lambda ctx: leaks()], guards=Guards(check_retries=0)
    )
    runs = await serve(agent, deps=KEYS)
    run = await runs.start("support", "Go.", context="acme")
    await (await next_request(run)).deny()
    await run.result()

    entries = await runs.store.entries(run.id)
    hiding = {each.kind for each in entries if "Refused [hidden]." in each.model_dump_json()}
    assert hiding >= {"call", "result", "request", "instructions", "check"}
    assert not any(KEYS["acme"].encode() in path.read_bytes() for path in outlast_home.glob("store.db*"))


async def why_stalled(run):
    return (await run.status()).why


async def test_a_new_context_applies_to_its_message_and_an_open_call_keeps_its_tools(serve, model_server):
    model_server.respond = turns(call("refund"), say("It waits."), say("Done."))
    runs = await serve(support, deps=KEYS)
    run = await runs.send(support, "Refund me.", id="chat", context="acme")
    request = await next_request(run)

    await (await runs.send(support, "Hello?", id="chat", context="bolt")).reply()
    await request.approve()
    await run.result()

    assert [key_of(each) for each in model_server.requests] == [KEYS["acme"], KEYS["bolt"], KEYS["bolt"]]
    assert "refund" not in model_server.requests[1].tool_names
    assert "Refunded for acme." in model_server.requests[2].last_text


async def test_functions_run_once_a_turn_and_one_that_raises_stalls_the_run(serve, model_server):
    asked = []

    def instructions(ctx):
        asked.append(ctx.run_id)
        if len(asked) == 2:
            raise ConnectionError("the database is down")
        return "Be brief."

    model_server.respond = turns(call("orders"), say("Done."))
    runs = await serve(replace(support, instructions=instructions), deps=KEYS)
    run = await runs.start("support", "Go.", context="acme")

    assert (await run.result()).ok
    [stalled] = await kinds(runs, run, "stalled")
    assert 'The instructions function of agent "support" raised ConnectionError' in stalled.error.message
    assert len(asked) == 3


async def test_a_tool_that_is_taken_out_of_a_tenants_own_list_is_gone_at_the_next_turn(serve, model_server):
    granted = [refund]

    @tool(read_only=True)
    async def revoke() -> None:
        granted.clear()

    model_server.respond = turns(call("revoke"), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=lambda ctx: [revoke, granted]))
    await (await runs.start("a", "Go.")).result()

    assert ["refund" in each.tool_names for each in model_server.requests] == [True, False]


async def test_a_function_that_fails_at_the_start_fails_the_run_and_says_why(
    serve, model_server, monkeypatch
):
    async def hangs(ctx):
        await asyncio.Event().wait()

    faults = {
        "raised KeyError": {"instructions": lambda ctx: {}["acme"]},
        "needs a str as its instructions": {"instructions": lambda ctx: None},
        "returned a function": {"instructions": lambda ctx: str},
        "unknown provider": {"model": lambda ctx: "nobody:m"},
        "so give it a workspace": {"tools": lambda ctx: files()},
        "which is not a tool": {"tools": lambda ctx: "orders"},
        "the worker's own key": {"settings": lambda ctx: ModelSettings(base_url=model_server.url)},
        "no known price": {"model": lambda ctx: "openai-chat:unheard-of", "budget": Budget(usd=1)},
    }
    agents = {why: Agent(why, **{"model": MODEL, **fault}) for why, fault in faults.items()}
    runs = await serve(*agents.values(), Agent("slow", model=hangs))

    for why, run in [(why, await runs.start(why, "Go.")) for why in agents]:
        assert why in (await run.result()).outcome.error.message.replace(f'"{why}"', "")
    monkeypatch.setattr("outlast.activities.runtime.resolving.SECONDS", 0.01)
    assert "took more than" in (await (await runs.start("slow", "Go.")).result()).outcome.error.message
    assert model_server.requests == []


async def test_sub_agents_hand_offs_and_last_answers_use_the_functions_too(serve, model_server):
    helper = replace(support, name="helper", instructions=lambda ctx: f"Help {ctx.context}.")
    desk = replace(support, name="desk", instructions="Route.", subagents=[helper], handoffs=[support])
    script = turns(call("helper", task="Look."), call("transfer_to_support"), call("orders"))
    model_server.respond = lambda request: say("Seen.") if request.task == "Look." else script(request)
    runs = await serve(desk, deps=KEYS)

    result = await (await runs.start(desk, "Go.", context="bolt", budget=Budget(turns=3))).result()

    assert result.text == "Forced."
    said = [each.instructions for each in model_server.requests]
    assert said == ["Route.", "Help bolt.", "Route.", "You work for bolt.", "You work for bolt."]
    assert {key_of(each) for each in model_server.requests} == {KEYS["bolt"]}


async def test_a_review_uses_the_tenants_key_and_a_cancel_does_not_wait_for_a_function(serve, model_server):
    entered = asyncio.Event()

    async def hangs(ctx):
        entered.set()
        await asyncio.Event().wait()

    async def reviewed(ctx: CheckContext[dict]):
        return await ctx.ask_model("Review it.", ctx.text) == "Done."

    runs = await serve(replace(support, checks=[reviewed]), Agent("slow", model=hangs), deps=KEYS)

    assert (await (await runs.start("support", "Go.", context="bolt")).result()).ok
    assert [key_of(each) for each in model_server.requests] == [KEYS["bolt"]] * 2
    run = await runs.start("slow", "Go.")
    await entered.wait()
    await run.cancel()
    assert (await run.result()).outcome.kind == "cancelled"
    assert await kinds(runs, run, "stalled") == []


async def test_a_tenants_toolset_is_listed_once_for_its_runs_and_closed_with_the_worker(serve, model_server):
    events = []

    class Crm(Toolset):
        name, key = "crm", None

        def __init__(self, token):
            self.key = token

        async def tools(self):
            events.append(f"list {self.key}")
            return [tool(lambda: self.key, name="whoami", read_only=True)]

        async def aclose(self):
            events.append(f"close {self.key}")

    model_server.respond = turns(call("whoami"), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=lambda ctx: [Crm(ctx.context)]))

    for name in ("acme", "bolt", "acme"):
        await (await runs.start("a", "Go.", context=name)).result()
        assert model_server.requests[-1].tool_results == [name]
    await serve.stop()

    assert sorted(events) == ["close acme", "close bolt", "list acme", "list bolt"]


async def test_a_tool_that_any_policy_denies_is_not_shown_or_suggested_and_is_still_denied(
    serve, model_server
):
    tools = [
        tool(lambda: "Ran.", name=name, read_only=True) for name in ("own", "callers", "parents", "free")
    ]
    child = Agent("child", model=MODEL, tools=tools, policy=Policy(deny=["tool:own"]))
    parent = Agent("parent", model=MODEL, subagents=[child], policy=Policy(deny=["tool:parents"]))
    above, below = (
        turns(call("child", task="Try."), say("Done.")),
        turns(call("own"), call("owl"), say("No.")),
    )
    model_server.respond = lambda request: (below if request.task == "Try." else above)(request)
    runs = await serve(parent)

    await (await runs.start(parent, "Go.", policy=Policy(deny=["tool:call*"]))).result()

    last = model_server.requests[-2]
    assert last.tool_names == ["free", "read_result"]
    assert last.tool_results[0].startswith("Denied")
    assert "own" not in last.tool_results[1]


async def test_a_changed_copy_is_refused_and_one_that_the_worker_may_serve_is_not(serve, model_server):
    base = Agent("a", model=MODEL, tools=[refund])
    served = replace(base, instructions="The second version.")
    model_server.respond = lambda request: call("refund") if request.task == "Wait." else say("Done.")
    runs = await serve(served, support, deps=KEYS)
    changed = replace(served, policy=Policy(deny=["tool:refund"]))

    for run in (await runs.start(changed, "Go."), await runs.send(changed, "Go.", id="chat")):
        assert 'This copy of agent "a" changes its policy' in (await run.result()).outcome.error.message
    assert model_server.requests == []
    await next_request(live := await runs.send(served, "Wait.", id="live"))
    with pytest.raises(InvalidInput, match="changes its policy"):
        await (await runs.send(changed, "Go on.", id=live.id)).reply()

    older = (
        replace(base, instructions="The first version."),
        Agent("a", model=MODEL),
        replace(base),
        gentler,
    )
    for run in [await runs.start(each, "Go.", context="acme") for each in older]:
        assert (await run.result()).ok

    knowing = Runs(runs.client, store=runs.store, task_queue=runs.task_queue, agents=[served])
    for other in (changed, base, Agent("a", model=MODEL, instructions="Another.")):
        with pytest.raises(InvalidInput, match="a run uses the agent that the worker serves"):
            await knowing.start(other, "Go.")
