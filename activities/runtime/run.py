"""What a step needs to know about its run, copied out so that it can be used outside a transaction."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from pydantic import JsonValue

from outlast.agent import Agent
from outlast.base.redaction import Redactor
from outlast.base.text import canonical, digest
from outlast.core.context.file_versions import FileVersions
from outlast.core.log.entries import Prepared
from outlast.core.log.state import RunState
from outlast.core.log.transcript import OpenCall
from outlast.core.policy.gate import Facts, judge
from outlast.core.policy.policy import Gate, Ruling
from outlast.core.policy.rules import Rule, Subject
from outlast.core.policy.taint import Taint
from outlast.toolkit.catalog import Catalog
from outlast.toolkit.context import Recalled, ToolContext

from .hooks import RunHooks
from .toolboxes import Toolbox
from .worker import WorkerContext

_PAGE_BYTES = 20 * 1024


@dataclass(frozen=True, slots=True, kw_only=True)
class RunContext:
    """`gate` holds today's policies, so a rule deployed in the middle of a run applies to it.

    `agent` may still have functions in place of its model, instructions or tools. `resolve` calls them.
    """

    worker: WorkerContext
    agent: Agent
    run_id: str
    gate: Gate
    hooks: RunHooks
    origin: str = ""
    prepared: Prepared | None = None
    workspace: Path | None = None
    context: JsonValue = None
    denials: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    doubts: frozenset[str] = frozenset()
    deferred: Mapping[str, int] = field(default_factory=dict)
    done_at: Callable[[str], datetime | None] = lambda _: None
    taint: Taint = field(default_factory=Taint)
    window: int | None = None
    turns: int = 0
    next_call: int = 1
    owes_plan: bool = False
    is_subagent: bool = False

    @classmethod
    def of(cls, worker: WorkerContext, state: RunState, call: OpenCall | None = None) -> "RunContext":
        agent, place = worker.agents[(call or state).agent], state.prepared or state.lineage
        deferred = [each for each in state.transcript.calls.values() if each.deferred]
        return cls(
            worker=worker,
            agent=agent,
            run_id=state.run_id,
            gate=_gate(worker, agent, state),
            hooks=RunHooks.of(worker, state.agents, state.above),
            origin=state.first.execution,
            prepared=state.prepared,
            workspace=Path(place.workspace) if place and place.workspace else None,
            context=(call or state).context,
            denials=dict(state.denials),
            files=state.files.known,
            doubts=frozenset(state.doubts),
            done_at=state.effects.done_at,
            taint=state.taint,
            window=state.segment.window,
            turns=state.turns,
            next_call=state.calls + 1,
            owes_plan=agent.plan_first and state.plan is None and not deferred,
            deferred={key: each.number for each in deferred for key in each.keys},
            is_subagent=state.lineage is not None,
        )

    @property
    def key(self) -> str:
        """Equal where the agent's functions are given the same run and context."""
        return digest(self.run_id, self.origin, self.agent.name, canonical(self.context))

    @property
    def redactor(self) -> Redactor:
        """The worker's, which also hides the keys that the agent's functions last gave."""
        last = self.worker.resolved.get(self.key) if self.worker.resolved else None
        return last.redactor if last else self.worker.redactor

    def catalog(self, agent: Agent, toolbox: Toolbox) -> Catalog:
        return Catalog(
            toolbox, self.gate, own=agent.toolbox, keep_loaded=agent.keep_loaded, window=agent.context_window
        )

    def tool_context(
        self,
        call: int = 0,
        tool: str | None = None,
        cleared: Facts | None = None,
        approved: OpenCall | None = None,
    ) -> ToolContext:
        """`cleared` is the call that is about to run. What else it comes across is judged as it goes."""

        def judge_more(subject: Subject) -> Ruling:
            if cleared and subject.act == "net":
                ruling = judge(
                    self.gate,
                    replace(cleared, subjects=(subject,), doubt=None, ask_if=None, done_at=None),
                    self.taint,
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
            approved_by=approved.approved_by if approved else (),
            files=FileVersions(self.files, approved.diffed, dict(approved.versions))
            if approved
            else FileVersions(self.files),
            deps=self.worker.deps,
            judge=judge_more,
            denied=self.gate.denied,
            gate=self.gate,
            approved=approved is not None and approved.approved is not None,
            agent=self.agent.name,
            reserved=self.worker.reserved,
            temporal_address=self.worker.temporal_address,
            redactor=self.redactor,
            recall=self._recall,
        )

    async def _recall(self, source: int) -> Recalled | None:
        result = await self.worker.store.whole_result(self.run_id, source)
        page = min(_PAGE_BYTES, (self.window or _PAGE_BYTES * 2) // 2)
        return Recalled(result.text, result.untrusted, page) if result else None


def _gate(worker: WorkerContext, agent: Agent, state: RunState) -> Gate:
    """In a tree only the root's policy can allow. Every agent's, the root's too, narrows those below it."""
    lineage, seals = state.lineage, state.prepared.seals if state.prepared else ()
    policies = [*(worker.agents[name].policy for name in lineage.agents), agent.policy] if lineage else []
    return Gate(
        policy=policies[0] if policies else agent.policy,
        limits=(*state.limits, *policies),
        remembered=tuple(state.remembered),
        planning=(agent.plan_first and state.plan != "approved")
        or (lineage is not None and lineage.planning),
        sealed=[Rule(act="write", pattern=seal) for seal in seals],
    )
