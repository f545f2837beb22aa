"""What a step needs to know about its run, copied out so that it can be used outside a transaction."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import JsonValue

from outlast.agent import Agent
from outlast.core.gate import Facts, judge
from outlast.core.outcomes import Taint
from outlast.core.policy import Gate, Ruling
from outlast.core.rules import Rule, Subject
from outlast.core.state import RunState
from outlast.core.text import digest
from outlast.toolkit.context import ToolContext
from outlast.toolkit.tool import Tool

from .host import Host


@dataclass(frozen=True, slots=True)
class Scope:
    """`gate` holds today's policy of the agent, so a rule deployed in the middle of a run applies to it."""

    host: Host
    agent: Agent
    run_id: str
    origin: str
    workspace: Path | None
    context: JsonValue
    gate: Gate
    denials: Mapping[str, str]
    taint: Taint

    @classmethod
    def of(cls, host: Host, state: RunState) -> "Scope":
        agent = host.agent(state.first.agent)
        planning = agent.plan_first and state.plan != "approved"
        prepared = state.prepared
        sealed = [Rule(act="write", pattern=seal) for seal in prepared.seals] if prepared else []
        return cls(
            host=host,
            agent=agent,
            run_id=state.run_id,
            origin=state.first.execution,
            workspace=Path(prepared.workspace) if prepared and prepared.workspace else None,
            context=state.first.context,
            gate=Gate(agent.policy, tuple(state.limits), tuple(state.remembered), planning, sealed),
            denials=dict(state.denials),
            taint=state.taint,
        )

    @property
    def toolbox(self) -> Mapping[str, Tool[..., Any]]:
        return self.agent.toolbox

    def tool_context(
        self, call: int = 0, tool: str | None = None, cleared: Facts | None = None
    ) -> ToolContext:
        """`cleared` is the call that is about to run. What else it comes across is judged as it goes."""

        def judge_more(subject: Subject) -> Ruling:
            if cleared and subject.act == "net":
                ruling = judge(
                    self.gate, replace(cleared, subjects=(subject,), doubt=None, ask_if=None), self.taint
                )
            else:
                ruling = self.gate.judge_subject(subject, tool=tool)
            known = cleared and any(
                (s.act, s.target) == (subject.act, subject.target) for s in cleared.subjects
            )
            if known and self.gate.judge_subject(subject, tool=tool).effect != "deny":
                return Ruling(effect="allow", reason=f"{subject} was cleared for this call")
            return ruling

        return ToolContext(
            run_id=self.run_id,
            workspace=self.workspace,
            idempotency_key=digest(self.run_id, self.origin, str(call))[:32],
            context=deepcopy(self.context),
            deps=self.host.deps,
            judge=judge_more,
            denied=self.gate.denied,
            reserved=self.host.reserved,
            temporal_address=self.host.temporal_address,
        )
