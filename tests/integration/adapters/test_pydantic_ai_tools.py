import asyncio
from dataclasses import replace
from datetime import date, timedelta

import pytest

from integration.adapters.calling import ANA, GIF, asks, is_cautious, shown, use
from outlast import InvalidInput, ToolError, tool
from outlast.toolkit import Intent

BO = replace(ANA, context={"user": "bo"})


@pytest.fixture
def ai(load):
    return load("pydantic_ai")


@pytest.fixture
async def listed(load):
    toolsets = []

    async def listed(*items, **options):
        options.setdefault("deps", lambda ctx: ctx.context["user"])
        toolsets.append(load("outlast.adapters.pydantic_ai").tools(*items, **options))
        return await toolsets[-1].tools()

    yield listed
    for toolset in toolsets:
        await toolset.aclose()


def pay(cents: int) -> str:
    return f"paid {cents}"


async def test_tools_get_their_deps_typed_arguments_and_our_options(ai, listed):
    def orders(ctx: ai.RunContext[str], since: date) -> list:
        """Lists orders."""
        return [ctx.deps, since.year, ctx.run_id, ctx.tool_call_id]

    more = ai.FunctionToolset([pay], timeout=9).prefixed("bank")
    reads, pays = await listed([orders], more, options={"orders": {"read_only": True}})
    assert (reads.spec.description, list(reads.spec.parameters["properties"])) == ("Lists orders.", ["since"])
    assert await use(reads, since="2026-01-02") == ["ana", 2026, "run-1", "key-1"]
    assert (reads.read_only, is_cautious(pays), pays.name, pays.timeout) == (
        True,
        True,
        "bank_pay",
        timedelta(seconds=9),
    )
    assert (await asks(pays, cents=1), await use(pays, cents=1)) == (False, "paid 1")
    for wrong in ({"since": "soon"}, {"since": "2026-01-02", "ctx": "bo"}):
        with pytest.raises(InvalidInput):
            await asks(reads, **wrong)
    [plain] = await listed(orders, deps=None)
    assert (await use(plain, since="2026-01-02"))[0] == "pool"


async def test_each_way_to_require_approval_asks_first(ai, listed):
    def large(ctx, cents):
        if cents > 100 and not ctx.tool_call_approved:
            raise ai.ApprovalRequired

    by_toolset = ai.FunctionToolset([pay]).approval_required(
        lambda ctx, definition, values: (
            (ctx.deps, definition.name) == ("ana", "pay") and values["cents"] > 100
        )
    )
    for item, expected in (
        (ai.Tool(pay, requires_approval=True), [True, True]),
        (ai.FunctionToolset([pay], requires_approval=True), [True, True]),
        (ai.Tool(pay, args_validator=large), [False, True]),
        (by_toolset.prefixed("bank"), [False, True]),
    ):
        [made] = await listed(item, read_only=True, intent=lambda ctx, cents: Intent(preview=str))
        assert [await asks(made, cents=cents) for cents in (1, 101)] == expected
        assert (await made.inspect(ANA, {"cents": 1})).preview is str
        assert await use(made, cents=101) == "paid 101"


async def test_a_tool_that_asks_for_approval_as_it_runs_goes_on_only_with_one(ai, listed):
    def wipe(ctx: ai.RunContext[str]) -> str:
        if not ctx.tool_call_approved:
            raise ai.ApprovalRequired
        return "wiped"

    [made] = await listed(wipe)
    with pytest.raises(ToolError, match="requires_approval=True"):
        await use(made)
    assert await use(made, replace(ANA, approved=True)) == "wiped"


async def test_prepare_and_filters_hold_for_each_run(ai, listed):
    def limit(ctx, definition):
        if ctx.deps == "bo":
            definition.parameters_json_schema["properties"]["cents"]["maximum"] = 100
        return definition

    async def only_ana(ctx, definitions):
        return definitions if ctx.deps == "ana" else []

    [limited] = await listed(ai.Tool(pay, prepare=limit))
    with pytest.raises(InvalidInput, match="maximum of 100"):
        await asks(limited, BO, cents=101)
    assert await use(limited, cents=101) == "paid 101"
    toolset = ai.FunctionToolset([pay])
    for item in (
        ai.Tool(pay, prepare=lambda ctx, definition: definition if ctx.deps == "ana" else None),
        toolset.filtered(lambda ctx, definition: ctx.deps == "ana"),
        toolset.prepared(only_ana),
    ):
        [made] = await listed(item)
        assert await use(made, cents=1) == "paid 1"
        with pytest.raises(ToolError, match="not available in this run"):
            await asks(made, BO, cents=1)
    assert await listed(toolset.filtered(lambda ctx, definition: definition.name != "pay")) == []


async def test_results_and_errors_reach_the_model_in_our_forms(ai, listed):
    picture = ai.BinaryContent(GIF.data, media_type="image/gif")
    outcomes = {
        "retry": ai.ModelRetry("Give a date."),
        "defer": ai.CallDeferred(),
        "file": picture,
        "rich": ai.ToolReturn("Drawn.", content=["See:", picture], metadata="for the app"),
    }

    async def act(how: str):
        if isinstance(outcomes[how], Exception):
            raise outcomes[how]
        return outcomes[how]

    [made] = await listed(act)
    for how, message in (("retry", "^Give a date.$"), ("defer", "cannot wait")):
        with pytest.raises(ToolError, match=message):
            await use(made, how=how)
    assert shown(await use(made, how="file"))[1] == [GIF.data]
    assert shown(await use(made, how="rich")) == ("Drawn.\nSee:\n[image/gif, 6 bytes]", [GIF.data])


async def test_a_timeout_is_left_to_the_runtime_which_knows_that_the_call_is_in_doubt(ai, listed):
    async def slow() -> str:
        await asyncio.sleep(0.02)
        return "finished"

    [made] = await listed(ai.FunctionToolset([slow], timeout=0.001))
    assert (made.timeout, await use(made)) == (timedelta(milliseconds=1), "finished")


async def test_a_toolset_stays_open_until_the_worker_stops(ai, load):
    users = []

    class Connected(ai.WrapperToolset):
        async def __aenter__(self):
            users.append(asyncio.current_task())
            return self

        async def __aexit__(self, *_):
            users.remove(asyncio.current_task())

    toolset = load("outlast.adapters.pydantic_ai").tools(Connected(ai.FunctionToolset([pay])))
    [made] = await toolset.tools()
    assert (await use(made, cents=1), len(users)) == ("paid 1", 1)
    await toolset.aclose()
    assert users == []


async def test_what_cannot_work_is_refused_with_advice(ai, load, listed, monkeypatch):
    class Silent(ai.FunctionToolset):
        async def get_tools(self, ctx):
            await asyncio.Event().wait()

    def orders(ctx: ai.RunContext[str]): ...

    dynamic = load("pydantic_ai.toolsets").DynamicToolset
    assert len(await listed(dynamic(lambda ctx: ai.FunctionToolset([pay])))) == 1
    for item, options, advice in (
        (dynamic(lambda ctx: ctx.deps), {}, "Give the toolset itself"),
        (ai.ExternalToolset([ai.ToolDefinition(name="far")]), {}, "is external"),
        (pay, {"options": {"pey": {}}}, 'Did you mean "pay"'),
        (pay, {"readonly": True}, 'Did you mean "read_only"'),
        (pay, {"options": {"pay": True}}, "a dict for each tool"),
        (pay, {"deps": "pool"}, "function of the ToolContext"),
        ("pay", {}, "not 'pay'"),
    ):
        with pytest.raises((InvalidInput, ToolError), match=advice):
            await listed(item, **options)
    for item in (orders, ai.Tool(pay), ai.FunctionToolset([pay])):
        with pytest.raises(InvalidInput, match=r"outlast\.adapters\.pydantic_ai\.tools"):
            tool(item)
    monkeypatch.setattr("outlast.adapters.pydantic_ai._tools.LISTING_SECONDS", 0.01)
    with pytest.raises(ToolError, match="no answer"):
        await listed(Silent())
