"""Fields of an agent that are functions, and the keys and toolsets that they give."""

import asyncio
import copy
import gc
import weakref
from dataclasses import replace

import pytest

from outlast import Agent, InvalidInput, ModelSettings, ToolContext, tool
from outlast.activities.runtime import resolved, resolving, toolboxes
from outlast.activities.runtime.hooks import RunHooks
from outlast.activities.runtime.run import RunContext
from outlast.activities.runtime.worker import WorkerContext
from outlast.base.redaction import Redactor
from outlast.cli.actions.explain import explain_call
from outlast.cli.agents.options import AgentOptions
from outlast.core.policy.policy import Gate
from outlast.models import ModelError, resolve
from outlast.models.pacer import Pacer
from outlast.store import Store
from outlast.testing import after_tool
from outlast.testing.environment import _checked
from outlast.toolkit import Toolset, files, mcp
from support import MODEL, eventually

SOURCE = """
from outlast import Agent, ModelSettings, Policy

def refund(cents: int) -> str: ...

agent = Agent(
    "a",
    model=lambda ctx: ctx.deps.model,
    settings=lambda ctx: ModelSettings(temperature=1),
    tools=lambda ctx: [refund] * ctx.context["refunds"],
    policy=Policy(deny=["tool:refund"]),
)
"""


def look_up(order: str) -> str: ...
def whoami(ctx: ToolContext) -> str: ...
def pay(ctx: ToolContext, cents: int): ...
def untyped(order): ...


@pytest.mark.parametrize("lone", [look_up, whoami, pay, untyped])
def test_a_plain_tool_without_its_list_is_refused(lone):
    with pytest.raises(InvalidInput, match=rf"as in tools=\[{lone.__name__}\]"):
        Agent("a", model=MODEL, tools=lone)


def test_a_lone_tool_object_is_a_tool_and_other_mistakes_show_at_once():
    assert "look_up" in Agent("a", model=MODEL, tools=tool(look_up)).toolbox
    for fields, why in [
        ({"tools": files}, "with brackets"),
        ({"keep_loaded": [look_up]}, "names of tools"),
        ({"model": "nobody:m", "settings": lambda ctx: None}, "unknown provider"),
    ]:
        with pytest.raises(InvalidInput, match=why):
            Agent("a", **{"model": MODEL, **fields})


def test_a_copy_knows_what_it_changes_until_it_gets_a_name_of_its_own():
    agent = Agent("a", model=MODEL, tools=[look_up], checks=[whoami], workspace=".", hooks=[], caps=[])
    assert replace(agent).changed == copy.copy(agent).changed == ()
    assert replace(replace(agent, instructions="Hi."), tools=[]).changed == ("instructions", "tools")
    assert replace(agent, name="b", instructions="Hi.").changed == ()


def test_tenants_keys_have_their_own_queues_and_lessons_and_are_never_shown():
    acme, bolt, again = (resolve(MODEL, ModelSettings(api_key=key)) for key in ("k-acme", "k-bolt", "k-acme"))
    assert again.account == acme.account != bolt.account
    assert again._key == acme._key != bolt._key
    assert "k-acme" not in repr(acme.settings) + acme.settings.model_dump_json()
    for key in ("", "k-acme\nmore"):
        with pytest.raises(ValueError, match="one line") as raised:
            ModelSettings(api_key=key)
        assert "k-acme" not in str(raised.value)


async def test_a_model_made_for_one_call_leaves_its_rate_limit_to_no_other():
    class Limited:
        name = "own:m"

        async def complete(self, prompt, stream):
            raise ModelError("rate_limit", "Slow down.")

    pacer, model = Pacer(), Limited()
    alive = weakref.ref(model)
    with pytest.raises(ModelError):
        await pacer.complete(model, None, None)
    del model
    gc.collect()
    assert alive() is not None
    assert not pacer.paces(Limited())


def test_mcp_servers_are_one_only_with_the_same_credentials():
    acme, bolt, again = (mcp("https://example.com/mcp", headers={"x-key": key}).key for key in "aba")
    assert again == acme != bolt


async def test_a_call_reuses_its_turns_results_but_not_older_ones_and_few_are_kept(monkeypatch):
    asked = []
    agent = Agent("a", model=MODEL, tools=lambda ctx: asked.append(ctx.run_id) or [look_up])
    worker = WorkerContext([agent], store=Store.of(None), deps=None, rollover_events=100)
    run = RunContext(worker=worker, agent=agent, run_id="r", gate=Gate(), hooks=RunHooks(worker, {}))
    monkeypatch.setattr(resolved, "MOST_KEPT", 1)

    first = await resolving.resolve(run, for_model=True)
    assert (await resolving.resolve(replace(run, turns=1)), len(asked)) == (first, 1)
    assert (await resolving.resolve(replace(run, turns=2)), len(asked)) == (first, 2)
    await resolving.resolve(replace(run, run_id="other"))
    await resolving.resolve(run)
    monkeypatch.setattr(resolving, "_FRESH_SECONDS", 0)
    await resolving.resolve(run)
    assert asked == ["r", "r", "other", "r", "r"]


@pytest.mark.parametrize("limit", ["IDLE_SECONDS", "MOST_IDLE"])
async def test_a_toolset_from_a_function_is_closed_once_idle_and_never_during_a_step(monkeypatch, limit):
    class Server(Toolset):
        name, is_open = "server", False

        async def tools(self):
            self.is_open = True
            return []

        async def aclose(self):
            self.is_open = False

    async def step(toolset, until=None):
        await boxes.load(Agent("a", model=MODEL, tools=[toolset]))
        await (until.wait() if until else asyncio.sleep(0))

    monkeypatch.setattr(toolboxes, limit, 0)
    lasting, busy, idle, done = Server(), Server(), Server(), asyncio.Event()
    boxes = toolboxes.Toolboxes(Redactor(), [lasting])
    long_step = asyncio.create_task(step(busy, done))
    await asyncio.gather(step(lasting), step(busy), step(idle))

    await eventually(lambda: not idle.is_open)
    assert busy.is_open
    done.set()
    await long_step
    await eventually(lambda: not busy.is_open)
    assert lasting.is_open


async def test_the_command_line_takes_an_agent_with_functions(tmp_path, capsys):
    (file := tmp_path / "tenants.py").write_text(SOURCE)
    options = {"file": str(file), "folder": str(tmp_path)}

    await explain_call("tool:refund", None, options, tainted=False, json=True, context='{"refunds": 1}')
    assert '"deny"' in capsys.readouterr().out
    for context, why in ((None, "Give it a context"), ("{", "not JSON"), ('{"refunds": 0}', "no tool")):
        with pytest.raises(InvalidInput, match=why):
            await explain_call("tool:refund", None, options, tainted=False, json=True, context=context)
    limited = AgentOptions.parse({**options, "max_output_tokens": 9}, "An option").build()
    assert await limited.settings(None) == ModelSettings(temperature=1, max_output_tokens=9)


def test_the_test_kit_can_crash_at_a_tool_that_a_function_gives():
    crash = after_tool("look_up")
    assert _checked(crash, [Agent("a", model=MODEL, tools=lambda ctx: [look_up])]) == (crash,)
