import threading
from typing import Annotated

import pytest
from pydantic import BaseModel

from integration.adapters.calling import GIF, is_cautious, shown, use
from outlast import InvalidInput, ToolError, tool

USER = {"user": lambda ctx: ctx.context["user"]}


@pytest.fixture
def lc(load):
    return load("langchain_core.tools")


@pytest.fixture
def tools(load):
    return load("outlast.adapters.langchain").tools


async def test_every_kind_of_tool_runs_and_a_sync_one_has_a_thread_of_ours(lc, tools):
    @lc.tool
    def where(n: int) -> str:
        """Names its thread."""
        return threading.current_thread().name

    @lc.tool
    async def double(n: int) -> dict:
        """Doubles."""
        return {"n": n * 2}

    class Shout(lc.BaseTool):
        name: str = "shout loudly"
        description: str = "Shouts."

        def _run(self, text: str, run_manager=None):
            return text.upper()

    class Kit(lc.BaseToolkit):
        def get_tools(self):
            return [Shout(), lc.Tool("echo", lambda text: text, "Echoes.")]

    sync, awaited, shout, echo = tools([where, double], Kit(), options={"double": {"read_only": True}})
    assert (sync.spec.description, is_cautious(sync), awaited.read_only) == ("Names its thread.", True, True)
    assert (await use(sync, n=1), await use(awaited, n=2)) == ("outlast-tool", '{"n": 4}')
    assert (shout.name, await use(shout, text="a"), await use(echo, __arg1="b")) == (
        "shout_loudly",
        "A",
        "b",
    )
    with pytest.raises(InvalidInput, match="not of type 'integer'"):
        sync.signature.validate({"n": "many"})


async def test_an_injected_argument_comes_from_the_run_and_never_from_the_model(lc, tools):
    class Arguments(BaseModel):
        user: Annotated[str, lc.InjectedToolArg()]

    def marked(user: Annotated[str, lc.InjectedToolArg]):
        return user

    def optional(user: Annotated[str, lc.InjectedToolArg] | None = None):
        return user

    for function, schema in (
        (marked, None),
        (optional, None),
        (lambda user: user, Arguments),
        (marked, {"type": "object", "properties": {"user": {}}, "additionalProperties": True}),
    ):
        theirs = lc.StructuredTool.from_function(function, name="orders", description="d", args_schema=schema)
        with pytest.raises(InvalidInput, match=r'inject=\{"user": lambda ctx'):
            tools(theirs)
        [made] = tools(theirs, inject=USER)
        assert ("user" in made.spec.model_dump_json(), await use(made)) == (False, "ana")
        with pytest.raises(InvalidInput, match='Unknown argument "user"'):
            await use(made, user="bo")


async def test_the_runtime_the_config_and_the_call_id_are_filled_in(lc, load, tools):
    runtime, config = load("langgraph.prebuilt").ToolRuntime, load("langchain_core.runnables").RunnableConfig

    @lc.tool
    def look(rt: runtime[str, dict], settings: config, call: Annotated[str, lc.InjectedToolCallId]) -> str:
        """Looks."""
        return (
            f"{rt.context} {settings['configurable']['user']} {rt.config['configurable']['thread_id']} {call}"
        )

    [made] = tools(look)
    assert (made.spec.parameters["properties"], await use(made)) == ({}, "pool ana run-1 key-1")
    assert (await use(*tools(look, deps=lambda ctx: "mine"))).startswith("mine ")

    def by_runtime(rt: runtime): ...
    def by_config(settings: config): ...
    def by_marker(call: Annotated[str, lc.InjectedToolCallId]): ...

    for item in (by_runtime, by_config, by_marker, look):
        with pytest.raises(InvalidInput, match=r"outlast\.adapters\.langchain\.tools"):
            tool(item)


async def test_errors_are_error_results_whether_or_not_langchain_handles_them(lc, load, tools):
    def fail():
        raise lc.ToolException("No such order.")

    for function, handled, message in (
        (fail, False, "^No such order.$"),
        (fail, "Try another.", "^Try another.$"),
        (lambda: load("langgraph.types").Command(update={}), False, "needs a LangGraph graph"),
    ):
        theirs = lc.StructuredTool.from_function(
            function, name="f", description="d", handle_tool_error=handled
        )
        with pytest.raises(ToolError, match=message):
            await use(*tools(theirs))


async def test_an_artifact_is_kept_with_the_run_and_images_are_shown(lc, tools):
    @lc.tool(response_format="content_and_artifact")
    def draw():
        """Draws."""
        image = {"type": "image", "base64": GIF.base64, "mime_type": "image/gif"}
        return [{"type": "text", "text": "Drawn."}, image], {"rows": 3}

    text, files = shown(await use(*tools(draw)))
    assert (text.splitlines()[0], "rows" in text, files) == ("Drawn.", False, [GIF.data, b'{"rows":3}'])


def test_what_cannot_work_is_refused_with_advice(lc, tools):
    @lc.tool
    def orders(user: str):
        """Lists orders."""

    for item, options, advice in (
        (orders, {"inject": USER}, "no tool marks as injected"),
        (orders, {"inject": {"user": "ana"}}, "function of the ToolContext"),
        (orders.func, {}, "takes LangChain tools"),
    ):
        with pytest.raises(InvalidInput, match=advice):
            tools(item, **options)


def test_an_injected_argument_stays_hidden_in_another_frameworks_tool(lc, load):
    def orders(user: Annotated[str, lc.InjectedToolArg]): ...

    for adapter, item in (("pydantic_ai", orders), ("openai_agents", load("agents").function_tool(orders))):
        with pytest.raises(InvalidInput, match="the model must not set it"):
            load(f"outlast.adapters.{adapter}").tools(item)
