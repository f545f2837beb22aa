"""The model step: decide whether the run may go on, call the model, and gate the calls that it makes."""

import secrets
from dataclasses import dataclass
from datetime import timedelta

from temporalio.exceptions import ApplicationError

from outlast.core import entries as e
from outlast.core.gate import PLAN_TOOL
from outlast.core.guards import watch
from outlast.core.messages import Call, Reply
from outlast.core.outcomes import Error, StopCause
from outlast.core.retries import model_in_turn, next_try
from outlast.core.steps import CallModel, Planned, Tally, Turned
from outlast.core.text import canonical
from outlast.store.journal import StepKey, Transaction

from .attempts import Attempt
from .billing import BilledCall, Broken, release_lost, reserve
from .examine import Invalid, Judged, judge_turn
from .gate import admit
from .prompts import forced_notice, turn_order
from .scope import Scope


async def call_model(attempt: Attempt, step: CallModel) -> Turned:
    if step.forced:
        attempt.flight.halts = ("cancelled",)
    return await _ModelStep(attempt, step.forced, attempt.key(f"m{step.n}")).take()


@dataclass(frozen=True, slots=True)
class _Claimed:
    scope: Scope
    call: BilledCall
    first_call: int
    owes_plan: bool


@dataclass(frozen=True, slots=True)
class _Retry:
    error: Error
    delay: timedelta


@dataclass(slots=True)
class _ModelStep:
    attempt: Attempt
    forced: StopCause | None
    key: StepKey

    async def take(self) -> Turned:
        claimed = await self.attempt.transact(self._claim)
        if isinstance(claimed, Turned):
            return claimed
        reply = await claimed.call.make()
        examined: list[Judged | Invalid] = []
        if isinstance(reply, Reply) and reply.whole and reply.stop != "refusal" and not self.forced:
            reply = _as_plan(reply) if claimed.owes_plan and not reply.calls else reply
            examined = await judge_turn(claimed.scope, reply.calls, claimed.first_call) if reply.calls else []

        def commit(tx: Transaction) -> Turned | _Retry:
            if not claimed.call.held(tx):
                lost = Error(kind="superseded", message="Another attempt took this step over.")
                return tx.recorded(self.key, Turned) or _Retry(lost, timedelta(milliseconds=200))
            if isinstance(reply, Broken):
                return self._break(tx, claimed, reply)
            return self._hear(tx, claimed, reply, examined)

        done = await self.attempt.commit(commit)
        if isinstance(done, _Retry):
            raise ApplicationError(done.error.message, type=done.error.kind, next_retry_delay=done.delay)
        return done

    def _claim(self, tx: Transaction) -> Turned | _Claimed:
        if recorded := tx.recorded(self.key, Turned):
            return recorded
        state, attempt = tx.state, self.attempt
        if not attempt.current(state):
            return Turned(cause="cancelled")
        if state.segment.stop in attempt.flight.halts:
            return Turned()
        release_lost(tx, attempt, self.key.step)
        scope = Scope.of(attempt.host, state)
        if self.forced:
            tx.abandon_work()
        if state.steering:
            tx.append(e.Heard())
        if self.forced and not state.segment.wound_up:
            tx.append(e.Noticed(guard="forced_answer", text=forced_notice(self.forced)))
        if not self.forced and (cause := self._reason_to_end(tx)):
            return self._done(tx, cause)
        models, owes_plan = scope.agent.models, scope.gate.planning and state.plan is None
        model = models[model_in_turn(state.segment.failures, len(models))]
        call = reserve(
            tx, attempt, self.key.step, turn_order(scope.agent, model, state, forced=bool(self.forced))
        )
        return (
            _Claimed(scope, call, state.calls + 1, owes_plan)
            if isinstance(call, BilledCall)
            else self._done(tx, call)
        )

    def _reason_to_end(self, tx: Transaction) -> StopCause | None:
        segment = tx.state.segment
        if segment.answer:
            return "completed"
        if not segment.stuck and (notice := watch(tx.state)):
            tx.append(notice)
        if segment.stuck:
            return segment.stuck.cause
        turns = segment.started.budget.turns
        return "max_turns" if turns is not None and segment.turns >= turns else None

    def _hear(
        self, tx: Transaction, claimed: _Claimed, reply: Reply, examined: list[Judged | Invalid]
    ) -> Turned:
        claimed.call.bill(tx, reply, claimed.first_call if examined else None)
        calls = list(tx.state.transcript.calls.values()) if examined else []
        admitted = [
            admit(tx, claimed.scope, call, found) for call, found in zip(calls, examined, strict=True)
        ]
        cause: StopCause | None = "completed" if tx.state.segment.answer else None
        return self._done(tx, cause, calls=tuple(call for call in admitted if call))

    def _break(self, tx: Transaction, claimed: _Claimed, broken: Broken) -> Turned | _Retry:
        segment, cause, agent = tx.state.segment, broken.cause, claimed.scope.agent
        if cause is None or self.forced:
            claimed.call.bill_broken(tx, broken)
            return self._done(tx)
        patience = None if segment.started.deadline_at else agent.settings.retry_for
        delay = None
        if cause.transient:
            delay = next_try(segment.failures, len(agent.models), cause.retry_after, tx.now, patience)
        claimed.call.bill_broken(tx, broken, None if delay is None else tx.now + delay)
        return self._done(tx, "failed", error=broken.error) if delay is None else _Retry(broken.error, delay)

    def _done(
        self,
        tx: Transaction,
        cause: StopCause | None = None,
        *,
        calls: tuple[Planned, ...] = (),
        error: Error | None = None,
    ) -> Turned:
        return tx.record(self.key, Turned(calls=calls, cause=cause, error=error, tally=Tally.of(tx.state)))


def _as_plan(reply: Reply) -> Reply:
    """A model that stops before it has proposed a plan has written its plan as text."""
    call = Call(
        id=f"plan{secrets.token_hex(3)[:5]}", name=PLAN_TOOL, arguments=canonical({"plan": reply.text})
    )
    return reply.model_copy(update={"calls": (call,), "echo": None})
