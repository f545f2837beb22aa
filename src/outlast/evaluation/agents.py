"""Copies of agents that can act on nothing."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from types import SimpleNamespace
from typing import Any

from outlast.activities.runtime.screening import REMOVED
from outlast.agent import Agent
from outlast.base.errors import InvalidInput
from outlast.base.text import suggest
from outlast.checks import Check, CheckContext, Review
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Verdict
from outlast.hooks import Blocked, HookCall
from outlast.toolkit.context import ToolContext
from outlast.toolkit.threads import call_function

from .tools import Tools

# What these hooks did is in the record already.
_ON_RECORD = ("on_input", "on_call", "on_result")


def family(agent: Agent, others: Iterable[Agent]) -> dict[str, Agent]:
    """The agent and all that it can reach, by name. `others` has those that it only names."""
    known, found = {each.name: each for each in others}, {agent.name: agent}
    waiting, names = [agent], list[str]()
    while waiting or names:
        if not waiting:
            if (name := names.pop()) not in found and name in known:
                waiting.append(found.setdefault(name, known[name]))
            continue
        member = waiting.pop()
        for each in (*member.subagents, *member.handoffs):
            if isinstance(each, str):
                names.append(each)
            elif each.name not in found:
                waiting.append(found.setdefault(each.name, each))
    return found


@dataclass
class Copies:
    """Makes the copies for one family.

    Attributes:
        hooks: Whether the hooks whose work is on record run again.
        changes: Gives further fields for an agent's copy.
    """

    agents: dict[str, Agent]
    tools: Tools
    hooks: bool
    changes: Callable[[Agent], dict[str, Any]]
    _made: dict[str, Agent] = field(default_factory=dict)
    _hooks: dict[int, object] = field(default_factory=dict)

    def all(self) -> list[Agent]:
        self._check_live()
        return [self._copy(agent) for agent in self.agents.values()]

    def _copy(self, agent: Agent) -> Agent:
        if agent.name not in self._made:
            below: dict[str, Any] = {
                kind: [each if isinstance(each, str) else self._copy(each) for each in getattr(agent, kind)]
                for kind in ("subagents", "handoffs")
            }
            self._made[agent.name] = replace(
                agent,
                tools=self._tools(agent),
                workspace=None,
                checks=[self._check(check) for check in agent.all_checks],
                hooks=[
                    self._hooks.setdefault(id(hook), self._hook(hook))
                    for hook in agent.hooks
                    if any(hasattr(hook, event) for event in (*_ON_RECORD, "on_output"))
                ],
                guards=agent.guards.replace(stall_for=timedelta(0)),
                # Whether a request expired is for the record to say.
                policy=agent.policy.replace(request_timeout=None),
                _original=None,
                **{"caps": (), **below, **self.changes(agent)},
            )
        return self._made[agent.name]

    def _tools(self, agent: Agent) -> Any:
        async def tools(ctx: ToolContext) -> object:
            given = [await call_function(agent.functions["tools"], ctx)]
            return self.tools.stand_ins((await call_function(replace, agent, tools=given)).tool_items)

        return tools if "tools" in agent.functions else self.tools.stand_ins(agent.tool_items)

    def _check(self, check: Check) -> Check:
        """Where there is a workspace, any function may read it or run a command in it."""
        in_workspace = any(agent.workspace or agent.needs_workspace for agent in self.agents.values())
        if not check.needs_workspace and (type(check) is Review or not in_workspace):
            return Check(check.run, name=check.name, timeout=check.seconds)

        async def recorded(ctx: CheckContext) -> Verdict:
            playback = self.tools.playbacks.of(ctx.run_id)
            playback.not_judged[f'The check "{check.name}" was not run, as there is no workspace.'] = None
            return playback.verdict(check.name)

        return Check(recorded, name=check.name)

    def _hook(self, hook: Any) -> object:
        """It never has `on_end`."""
        stand_ins: dict[str, Callable[..., Any]] = {
            "on_input": self._on_input,
            "on_call": self._on_call,
            "on_result": self._on_result,
        }
        methods = {
            event: getattr(hook, event) if self.hooks else partial(stand_ins[event], hook)
            for event in _ON_RECORD
            if hasattr(hook, event)
        }
        if hasattr(hook, "on_output"):
            methods["on_output"] = hook.on_output
        return SimpleNamespace(**methods)

    async def _on_input(self, _: object, ctx: ToolContext, text: str) -> str:
        if text == REMOVED:
            entries = self.tools.playbacks.of(ctx.run_id).recording.of_kind(e.Noticed)
            for notice in (each for each in entries if each.guard == "hook"):
                raise Blocked(notice.text)
        return text

    async def _on_call(self, hook: Any, ctx: ToolContext, call: HookCall) -> None:
        if call.name in self.tools.running:
            await call_function(hook.on_call, ctx, call)

    async def _on_result(self, hook: Any, ctx: ToolContext, call: HookCall, text: str) -> Any:
        tool = self.agents[ctx.agent].toolbox.get(call.name) if ctx.agent in self.agents else None
        # A sub-agent runs again, so its answer does not come from the record.
        is_new = (tool and tool.delegates) or ctx.idempotency_key in self.tools.playbacks.of(ctx.run_id).live
        return await call_function(hook.on_result, ctx, call, text) if is_new else text

    def not_judged(self) -> Iterator[str]:
        """What every run goes without."""
        for hook in () if self.hooks else (hook for agent in self.agents.values() for hook in agent.hooks):
            for event in filter(partial(hasattr, hook), _ON_RECORD):
                yield f"The hook {type(hook).__name__}.{event} was not run on what is on record."
        if any(agent.seals for agent in self.agents.values()):
            yield "The seals were not checked, as there is no workspace."

    def _check_live(self) -> None:
        known = {name: tool for agent in self.agents.values() for name, tool in agent.toolbox.items()}
        more = any(agent.toolsets or "tools" in agent.functions for agent in self.agents.values())
        for name in self.tools.live:
            if name in known and not self.tools.may_run(known[name]):
                raise InvalidInput(
                    f'Tool "{name}" cannot run live. Only a read-only tool that needs no workspace can.'
                )
            if name not in known and "*" not in name and not more:
                raise InvalidInput(f'There is no tool "{name}" to run live. {suggest(name, known)}')
