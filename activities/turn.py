"""The model step: decide whether the run may go on, call the model, and gate the calls that it makes."""

import secrets
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any, get_args

from temporalio import activity

from outlast.agent import Agent
from outlast.base.errors import ToolError
from outlast.base.text import canonical
from outlast.core.context.messages import Call, Reply
from outlast.core.log import entries as e
from outlast.core.policy.gate import PLAN_TOOL
from outlast.core.protocol.outcomes import Error, StopCause
from outlast.core.protocol.steps import CallModel, TurnResult
from outlast.core.replies.calls_in_text import has_call_in_text
from outlast.core.spending.budget import CapReached
from outlast.store.endings import abandon_work
from outlast.store.journal import StepKey, Transaction

from .model.auxiliary import AuxiliaryCall, Stopped, ask_aside
from .model.billing import BilledCall, ModelFailure, Retry, model_for, release_lost, reserve
from .model.compaction import Fit, compact
from .model.escalation import judge_step
from .model.prompt import date_notice, forced_notice, orders, preamble_size
from .runtime.attempts import Attempt
from .runtime.run import RunContext
from .runtime.worker import UnknownAgent
from .tools.gate import admit
from .tools.judge import Invalid, Judged, judge_turn

_TOO_LARGE = (
    "The prompt is too large for the model, even when shrunk. Shorten the task, instructions or tools, "
    "set the agent's context_window, or use a model with a larger one. The provider said:"
)
_NO_CALLS = "That was a tool call, and no more can be made. Give your final answer in words."


async def call_model(attempt: Attempt, step: CallModel) -> TurnResult:
    if step.forced:
        attempt.flight.halts = ("cancelled",)
    try:
        return await _ModelStep(attempt, step.forced, attempt.key(f"m{step.n}")).take()
    except Stopped:
        return TurnResult()
    except UnknownAgent:
        if step.forced:
            return TurnResult()
        raise


# What must come before the turn's own call: listing an agent's toolsets, or another call.
_First = Agent | tuple[Agent, AuxiliaryCall[Any]]


@dataclass(frozen=True, slots=True)
class _Claimed:
    scope: RunContext
    call: BilledCall
    first_call: int
    owes_plan: bool


@dataclass(slots=True)
class _ModelStep:
    attempt: Attempt
    forced: StopCause | None
    key: StepKey
    asked_again: bool = False

    async def take(self) -> TurnResult:
        """Take the calls that must come first, then the turn's own, once more if its prompt is too large."""
        done: object
        while True:
            match await self.attempt.transact(self._claim):
                case (Agent() as agent, AuxiliaryCall() as aside):
                    error = await ask_aside(self.attempt, agent, aside)
                    done = error and await self.attempt.transact(partial(self._give_up, error))
                case Agent() as agent:
                    done = await self._list_tools(agent)
                case _Claimed() as claimed:
                    done = await self._call(claimed)
                case other:
                    done = other
            if isinstance(done, Retry):
                raise done.error()
            if isinstance(done, TurnResult):
                return done

    def _claim(self, tx: Transaction) -> TurnResult | Retry | _First | _Claimed:
        """End the step without a call, or name a call that must come first, or claim the turn's own."""
        if recorded := tx.recorded(self.key, TurnResult):
            return recorded
        state, attempt = tx.state, self.attempt
        if attempt.halted(state):
            return TurnResult(cause=None if attempt.current(state) else "cancelled")
        release_lost(tx, attempt, self.key.step)
        scope = RunContext.of(attempt.host, state)
        if self.forced:
            abandon_work(tx)
        if state.steering:
            tx.append(e.Heard())
        if self.forced and not state.segment.wound_up:
            tx.append(e.Noticed(guard="forced_answer", text=forced_notice(self.forced)))
        if not self.forced and (instead := self._instead_of_a_turn(tx, scope)):
            return instead if isinstance(instead, TurnResult) else (scope.agent, instead)
        return self._reserve(tx, scope)

    def _reserve(self, tx: Transaction, scope: RunContext) -> TurnResult | Retry | _First | _Claimed:
        state, agent, model = tx.state, scope.agent, model_for(scope.agent, tx.state)
        if (toolbox := scope.host.toolboxes.get(agent)) is None and not self.forced:
            return agent
        tools = [tool.spec for tool in (toolbox or agent.toolbox).values()]
        if state.today != tx.now.date():
            tx.append(e.Noticed(guard="date", text=date_notice(tx.now.date())))
        fit = Fit.of(agent, model, state, preamble_size(agent, state, tools))
        if fit.due and not self.forced:
            if summary := compact(tx, fit, f"{self.key.step}.summary"):
                return agent, summary
            fit = Fit.of(agent, model, state, fit.preamble)
        for order in orders(agent, model, tools, fit, forced=bool(self.forced)):
            if isinstance(call := reserve(tx, self.attempt, self.key.step, agent, order), BilledCall):
                return _Claimed(
                    scope, call, state.calls + 1, owes_plan=agent.plan_first and state.plan is None
                )
            if isinstance(call, Retry):
                return call
        return self._done(tx, cause=call)

    async def _call(self, claimed: _Claimed) -> TurnResult | Retry | None:
        reply = await claimed.call.make()
        judged: list[Judged | Invalid] = []
        in_text = isinstance(reply, Reply) and _has_call_in_text(reply, claimed)
        if isinstance(reply, Reply) and reply.whole and reply.stop != "refusal" and not self.forced:
            reply = _as_plan(reply) if claimed.owes_plan and not (reply.calls or in_text) else reply
            judged = await judge_turn(claimed.scope, reply.calls, claimed.first_call) if reply.calls else []
        return await self.attempt.commit(lambda tx: self._commit(tx, claimed, reply, judged, in_text=in_text))

    async def _list_tools(self, agent: Agent) -> TurnResult | Retry | None:
        """A run that has not got going fails at once. One that has is given as long as a model would be."""
        try:
            await self.attempt.host.toolboxes.load(agent)
        except ToolError as error:
            failure, waited = (
                Error(kind="toolset", message=str(error)),
                datetime.now(UTC) - activity.info().scheduled_time,
            )
            if waited < agent.settings.retry_for and await self.attempt.transact(
                lambda tx: tx.state.segment.turns > 0
            ):
                return Retry(failure, timedelta(seconds=5))
            return await self.attempt.transact(partial(self._give_up, failure))
        return None

    def _give_up(self, error: Error, tx: Transaction) -> TurnResult:
        spent = error.kind in get_args(CapReached)
        return tx.recorded(self.key, TurnResult) or self._done(
            tx, cause=error.kind if spent else "failed", error=None if spent else error
        )

    def _instead_of_a_turn(
        self, tx: Transaction, scope: RunContext
    ) -> TurnResult | AuxiliaryCall[None] | None:
        state, segment, guards = tx.state, tx.state.segment, scope.agent.guards
        if segment.answer:
            return self._answered(tx, scope)
        for notice in segment.watch.notices(guards, state.counts["boredom"]):
            tx.append(e.Noticed(**vars(notice)))
        if segment.stuck:
            return self._done(tx, cause=segment.stuck.cause)
        if segment.out_of_turns:
            return self._done(tx, cause="max_turns")
        if suspect := segment.watch.escalation.suspect(guards, state.counts["step_escalations"]):
            return judge_step(state, suspect, f"{self.key.step}.judge")
        return None

    def _commit(
        self,
        tx: Transaction,
        claimed: _Claimed,
        reply: Reply | ModelFailure,
        judged: list[Judged | Invalid],
        *,
        in_text: bool,
    ) -> TurnResult | Retry | None:
        if not claimed.call.held(tx):
            return tx.recorded(self.key, TurnResult) or (
                TurnResult() if self.attempt.halted(tx.state) else Retry.superseded()
            )
        if isinstance(reply, ModelFailure):
            error: Error | None = reply.error if reply.cause and not self.forced else None
            retry = claimed.call.bill_broken(tx, reply, claimed.scope.agent)
            if reply.error.kind in e.OVERFLOWS:
                if tx.state.segment.overflows < 2:
                    return None
                error = error and error.replace(message=f"{_TOO_LARGE} {error.message}")
            return retry or self._done(tx, cause="failed" if error else None, error=error)
        claimed.call.bill(tx, reply, claimed.first_call if judged else None, call_in_text=in_text)
        if self.forced and in_text and not self.asked_again:
            self.asked_again = True
            tx.append(e.Noticed(guard="forced_answer", text=_NO_CALLS))
            return None
        if tx.state.segment.answer:
            return self._answered(tx, claimed.scope)
        calls = list(tx.state.transcript.calls.values()) if judged else []
        admitted = [admit(tx, claimed.scope, call, found) for call, found in zip(calls, judged, strict=True)]
        return self._done(tx, calls=tuple(call for call in admitted if call))

    def _answered(self, tx: Transaction, scope: RunContext) -> TurnResult:
        state, segment = tx.state, tx.state.segment
        checks = (
            scope.agent.all_checks or scope.agent.answer_type or (state.prepared and state.prepared.seals)
        )
        if checks and not segment.checked and segment.answer and segment.answer.stop != "refusal":
            return self._done(tx, check=True)
        return self._done(tx, cause="completed")

    def _done(self, tx: Transaction, **next_step: Any) -> TurnResult:
        return tx.record(self.key, TurnResult(tally=tx.state.totals, **next_step))


def _has_call_in_text(reply: Reply, claimed: _Claimed) -> bool:
    if not reply.text or reply.stop == "refusal":
        return False
    tools, typed = {tool.name for tool in claimed.call.order.prompt.tools}, claimed.scope.agent.answer_type
    return has_call_in_text(reply.text, tools, typed.fields if typed else ())


def _as_plan(reply: Reply) -> Reply:
    """A model that stops before it has proposed a plan has written its plan as text."""
    call = Call(
        id=f"plan{secrets.token_hex(3)[:5]}", name=PLAN_TOOL, arguments=canonical({"plan": reply.text})
    )
    return reply.replace(calls=(call,), echo=None)
