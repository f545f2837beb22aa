from dataclasses import replace
from datetime import timedelta

import pytest

from integration.adapters.calling import ANA, GIF, asks, is_cautious, shown, use
from outlast import InvalidInput, NotReady, ToolError, tool


@pytest.fixture
def sdk(load):
    return load("agents")


@pytest.fixture
def tools(load):
    return load("outlast.adapters.openai_agents").tools


async def pay(cents: int = 500) -> str:
    return f"paid {cents}"


async def test_tools_get_their_context_and_our_options(sdk, tools):
    @sdk.function_tool
    def orders(ctx: sdk.RunContextWrapper[str], limit: int) -> list:
        """Lists orders."""
        return [ctx.context, limit, ctx.tool_call_id]

    given = [orders, sdk.function_tool(pay, timeout=9)]
    reads, pays = tools(given, deps=lambda ctx: ctx.context["user"], options={"orders": {"read_only": True}})
    assert (reads.spec.description, list(reads.spec.parameters["properties"])) == ("Lists orders.", ["limit"])
    assert (await use(reads, limit=2), (await use(*tools(orders), limit=2))[0]) == (
        ["ana", 2, "key-1"],
        "pool",
    )
    assert (reads.read_only, is_cautious(pays), pays.timeout) == (True, True, timedelta(seconds=9))
    for wrong in ({"limit": "many"}, {"limit": 2, "ctx": {"context": "bo"}}):
        with pytest.raises(InvalidInput):
            reads.signature.validate(wrong)


async def test_an_exception_is_an_error_and_not_a_result(sdk, tools):
    def fail(later: bool) -> str:
        raise NotReady(1) if later else KeyError("order")

    original = sdk.function_tool(fail)
    with pytest.raises(KeyError):
        await use(*tools(original), later=False)
    [explained] = tools(sdk.function_tool(fail, failure_error_function=lambda ctx, error: f"No {error}."))
    with pytest.raises(ToolError, match="No 'order'"):
        await use(explained, later=False)
    with pytest.raises(NotReady):
        await use(explained, later=True)
    context = sdk.tool_context.ToolContext(None, tool_name="fail", tool_call_id="1", tool_arguments="")
    assert "error occurred" in await original.on_invoke_tool(context, '{"later": false}')


async def test_needs_approval_asks_and_its_no_allows_nothing(sdk, tools):
    async def large(ctx, arguments, call_id):
        return arguments.get("cents", 0) > 100

    [always] = tools(sdk.function_tool(pay, needs_approval=True), read_only=True)
    [some] = tools(sdk.function_tool(pay, needs_approval=large, strict_mode=False))
    assert [await asks(always, cents=1), await asks(some, cents=1), await asks(some, cents=101)] == [
        True,
        False,
        True,
    ]
    assert await asks(some), "the default is a large amount"
    assert is_cautious(some)


async def test_a_disabled_tool_cannot_be_called(sdk, tools):
    assert tools(sdk.function_tool(pay, is_enabled=False)) == []
    [made] = tools(sdk.function_tool(pay, is_enabled=lambda ctx, agent: ctx.context == "pool"))
    assert await use(made, cents=1) == "paid 1"
    with pytest.raises(ToolError, match="not available in this run"):
        await asks(made, replace(ANA, deps=None), cents=1)


async def test_a_tools_guardrails_still_run(sdk, tools):
    verdict = sdk.ToolGuardrailFunctionOutput

    @sdk.tool_input_guardrail
    def before(data):
        return verdict.reject_content("Unlucky.") if "13" in data.context.tool_arguments else verdict.allow()

    @sdk.tool_output_guardrail
    def after(data):
        return verdict.raise_exception() if "7" in data.output else verdict.allow()

    [made] = tools(sdk.function_tool(pay, tool_input_guardrails=[before], tool_output_guardrails=[after]))
    assert await use(made, cents=1) == "paid 1"
    for cents, message in ((13, "was not made: Unlucky"), (7, "was made, but its result is withheld")):
        with pytest.raises(ToolError, match=message):
            await use(made, cents=cents)


async def test_structured_outputs_become_text_and_files(sdk, tools):
    @sdk.function_tool
    def draw():
        return [
            sdk.ToolOutputText(text="Drawn."),
            sdk.ToolOutputImage(image_url=f"data:image/gif;base64,{GIF.base64}"),
            {"type": "file", "file_data": "aGk=", "filename": "a.bin"},
            {"type": "file", "file_data": "a"},
        ]

    text, files = shown(await use(*tools(draw)))
    assert (text.splitlines()[0], "not valid base64" in text, files) == ("Drawn.", True, [GIF.data, b"hi"])


def test_what_cannot_work_is_refused_with_advice(sdk, tools):
    def by_wrapper(ctx: sdk.RunContextWrapper[str]): ...
    def by_tool_context(ctx: sdk.tool_context.ToolContext | None = None): ...

    for item in (by_wrapper, by_tool_context, sdk.function_tool(pay)):
        with pytest.raises(InvalidInput, match=r"outlast\.adapters\.openai_agents\.tools"):
            tool(item)
    for item in (sdk.WebSearchTool(), pay):
        with pytest.raises(InvalidInput, match="takes function tools"):
            tools(item)
