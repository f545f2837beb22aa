"""The work of `outlast policy explain`. The call is examined and judged by the code that a run uses."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from pydantic_core import from_json

from outlast import toolkit
from outlast.agent import Agent
from outlast.base.errors import InvalidInput, ToolError
from outlast.base.redaction import Redactor
from outlast.base.text import canonical, clip, suggest
from outlast.cli.agents.agent_file import BUILT_IN, AgentFile
from outlast.cli.agents.options import AgentOptions
from outlast.cli.terminal import BAR, Line, out
from outlast.core.policy.gate import judge
from outlast.core.policy.policy import Ruling
from outlast.core.policy.rules import Act
from outlast.core.policy.taint import Taint
from outlast.models import ModelSettings
from outlast.plugin import OutlastPlugin
from outlast.toolkit.context import ToolContext
from outlast.toolkit.signature import FunctionSignature
from outlast.toolkit.threads import call_function
from outlast.toolkit.toolset import Toolset

# An agent has a model, but nothing here calls it.
_ANY_MODEL = "openai-chat:unused"
_STYLES = {"allow": "green", "ask": "yellow", "deny": "red"}


async def explain_call(
    text: str,
    arguments: str | None,
    given: Mapping[str, object],
    *,
    tainted: bool,
    json: bool,
    context: str | None = None,
) -> None:
    options = AgentOptions.parse(given if "file" in given else {**given, "model": _ANY_MODEL}, "An option")
    if options.rules and not options.rules.exists():
        raise InvalidInput(f"There is no file {options.rules}. Check the path, or leave out --rules.")
    group, name, arguments = _call_for(text, arguments)
    try:
        ctx = ToolContext[None](run_id="dry-run", context=from_json(context or "null"))
    except ValueError as error:
        raise InvalidInput(f"--context is not JSON: {error}") from None
    agent = await _with_listed_tools(await _with_tools_for(ctx, options.build()), None if group else name)
    agent, notes = _ready(agent, group, name, bare=arguments is None, folder=options.folder)
    gate, facts = await OutlastPlugin().dry_run(agent, name, arguments or "{}", ctx.context)
    whole = judge(gate, facts, Taint(private=tainted, untrusted=tainted))
    # Each subject alone, without what holds the call as a whole.
    alone = replace(facts, doubt=None, for_person=None, ask_if=False if facts.ask_if is False else None)
    parts = [(each, judge(gate, replace(alone, subjects=(each,)), Taint())) for each in facts.subjects]
    if json:
        subjects = [{"act": each.act, "target": each.target, **dict(ruling)} for each, ruling in parts]
        out.json({**dict(whole), "tool": name, "subjects": subjects, "notes": notes})
        return
    for each, ruling in parts:
        out.lines(_ruling_lines(f"{each.act}:{each.target}", ruling))
    out.lines([[], *_ruling_lines(f"the whole call to {name}", whole), *([(note, "dim")] for note in notes)])


def _call_for(text: str, arguments: str | None) -> tuple[str | None, str, str | None]:
    """The built-in group, the tool and the arguments of a call that would do this."""
    act, colon, target = text.partition(":")
    if not colon or not target.strip():
        raise InvalidInput(f'"{clip(text, 80)}" is not written ACT:TARGET, as in "write:src/app.py".')
    if act not in get_args(Act):
        raise InvalidInput(f'There is no act "{clip(act, 80)}". {suggest(act, get_args(Act))}')
    if act == "tool":
        return None, target, arguments
    if arguments is not None:
        raise InvalidInput("--arguments goes only with tool:NAME.")
    if act == "net":
        from outlast.toolkit._fetch import net_subject

        return "fetch", "fetch", canonical({"url": f"https://{net_subject(target).target}/"})
    if act == "exec":
        return "shell", "shell", canonical({"command": target})
    if act == "read":
        return "files", "read_file", canonical({"path": target})
    return "files", "write_file", canonical({"path": target, "content": ""})


async def _with_tools_for(ctx: ToolContext, agent: Agent) -> Agent:
    """The agent with no functions of the context. Only its tools bear on a ruling."""
    tools: Any = agent.tools
    if function := agent.functions.get("tools"):
        try:
            tools = [await call_function(function, ctx)]
        except Exception as error:
            raise InvalidInput(
                f'The tools function of agent "{agent.name}" raised {Redactor().describe(error)}. '
                "Give it a context with --context. It has no deps here."
            ) from None
    return replace(agent, tools=tools, model=_ANY_MODEL, instructions="", settings=ModelSettings())


async def _with_listed_tools(agent: Agent, wanted: str | None) -> Agent:
    """The agent with plain tools in place of its toolsets. A server starts only if the tool may be its."""
    tools: list[Any] = [item for item in agent.tool_items if not isinstance(item, Toolset)]
    for toolset in agent.toolsets if wanted and wanted not in agent.toolbox else ():
        try:
            tools += await toolset.tools()
        except ToolError as error:
            raise InvalidInput(f'The tools of "{toolset.name}" could not be listed: {error}') from None
        finally:
            await toolset.aclose()
    return replace(agent, tools=tools) if agent.toolsets else agent


def _ready(
    agent: Agent, group: str | None, name: str, *, bare: bool, folder: Path
) -> tuple[Agent, list[str]]:
    """The agent as it is examined, and notes on how a run would differ."""
    notes = ["Until a person approves its plan, this agent can only read."] * agent.plan_first
    tools: list[Any] = list(agent.tool_items)
    workspace = agent.workspace
    if not isinstance(workspace, Path):
        workspace = folder
        if group in ("files", "shell"):
            notes.append("The agent has no fixed workspace, so the current folder stands in.")
    found: toolkit.Tool[..., Any] | None = agent.toolbox.get(name)
    if found is None and group:
        notes.append(f'The agent has no "{name}" tool. This is the ruling that it would get with one.')
        tools = [BUILT_IN[group](AgentFile(name=agent.name, model=_ANY_MODEL))]
    elif found and bare:
        if found.intent or found.ask_if:
            notes.append("This tool is also judged by its arguments. Give --arguments for the full ruling.")
        tools = [found.replace(signature=FunctionSignature(_no_arguments), intent=None, ask_if=None)]
    plan_first = agent.plan_first and not (found and bare)
    return replace(agent, tools=tools, workspace=workspace, plan_first=plan_first), notes


def _no_arguments() -> None:
    """Stands in for a tool whose arguments are not given."""


def _ruling_lines(what: str, ruling: Ruling) -> list[Line]:
    lines: list[Line] = [
        [(f"{ruling.effect:<6}", f"bold {_STYLES[ruling.effect]}"), what],
        [BAR, ruling.reason],
    ]
    if ruling.rule:
        lines.append([BAR, f"rule: {ruling.rule}"])
    if ruling.firm and ruling.effect == "ask":
        lines.append([BAR, "no allow or remembered rule can stop this ask"])
    return lines
