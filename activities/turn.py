"""A turn: one model call, and the ruling on each tool call in its reply.

It takes two transactions. The first decides whether the run goes on and claims a model call, and the
second records the reply. The model and all of the user's code run between the two.
"""

import secrets
from dataclasses import dataclass
from functools import partial

from outlast.agent import Agent
from outlast.base.text import canonical
from outlast.core.context.messages import Call, Reply
from outlast.core.log import entries as e
from outlast.core.log.state import RunState
from outlast.core.policy.gate import PLAN_TOOL
from outlast.core.protocol.steps import (
    CHECK_ANSWER,
    IDLE,
    INTERRUPTED,
    Again,
    CallModel,
    End,
    RunCalls,
    TurnResult,
)
from outlast.store.journal import Transaction

from .model.auxiliary import AuxiliaryCall
from .model.billing import Models
from .model.call import ModelCall, ModelFailure
from .model.compaction import compact_if_due
from .model.escalation import judge_if_due
from .model.forced_answer import force_answer
from .model.instructions import system_prompt
from .model.prompt import Prompts
from .model.step import ModelStep
from .runtime.attempts import Attempt
from .runtime.errors import Outage, StepError
from .runtime.run import RunContext
from .runtime.toolboxes import Toolbox
from .tools.deferred import hear
from .tools.gate import admit
from .tools.judge import Invalid, Judged, judge_calls
from .tools.recover import tell_late_results

_TOO_LARGE = (
    "The prompt is too large for the model, even when shrunk. Shorten the task, instructions or tools, "
    "set the agent's context_window, or use a model with a larger one. The provider said:"
)


async def take_turn(attempt: Attempt, given: CallModel) -> TurnResult:
    if given.forced:
        return await force_answer(attempt, given.n, given.forced)
    step = ModelStep(attempt, attempt.key(given.name), await Models.of(attempt))
    preamble = await _preamble(step)

    claimed = await step.claim(lambda tx: _claim(tx, step, preamble))
    if isinstance(claimed, TurnResult):
        return claimed
    call, run = claimed.call, claimed.run
    reply = await call.make()

    if auxiliary := claimed.auxiliary:
        return await step.commit(call, lambda tx: auxiliary.settle(tx, call, reply))
    if isinstance(reply, ModelFailure):
        return await step.commit(call, partial(_after_failure, call, reply))
    in_text = call.has_call_in_text(reply)
    usable = reply.whole and reply.stop != "refusal"
    if usable and run.owes_plan and not (reply.calls or in_text):
        reply = _as_plan(reply)
    judged = await judge_calls(run, reply.calls) if usable and reply.calls else []
    return await step.commit(call, partial(_after_reply, claimed, reply, judged, in_text))


@dataclass(frozen=True, slots=True)
class _Claimed:
    """The turn's own call, or an auxiliary one that must come first. The turn then takes the next step."""

    run: RunContext
    call: ModelCall
    auxiliary: AuxiliaryCall[TurnResult] | None = None


async def _preamble(step: ModelStep) -> tuple[Toolbox, str] | Outage:
    """Tools and system prompt. A toolset that is down matters only if the step comes to a model call."""
    if not step.models.cards:
        return {}, ""
    try:
        toolbox = await step.attempt.worker.toolboxes.load(step.models.agent)
        return toolbox, await system_prompt(step, toolbox)
    except Outage as outage:
        return outage


def _claim(
    tx: Transaction, step: ModelStep, preamble: tuple[Toolbox, str] | Outage
) -> _Claimed | TurnResult | StepError:
    state, models = tx.state, step.models
    hear(tx)
    run = models.run_context(state)
    if result := _instead_of_a_turn(tx, run.agent):
        return result
    if obstacle := models.obstacle(state):
        return obstacle
    if isinstance(preamble, Outage):
        return preamble
    tell_late_results(tx)

    prompts = Prompts(tx, models, *preamble)
    auxiliary = judge_if_due(state, run.agent.guards, step.key.step) or compact_if_due(
        tx, prompts.fit(), step.key.step
    )
    call = auxiliary.claim(tx, models) if auxiliary else models.claim(tx, step.key.step, prompts.for_turn())
    if isinstance(call, ModelCall):
        return _Claimed(run, call, auxiliary)
    return End(cause=call) if isinstance(call, str) else call


def _instead_of_a_turn(tx: Transaction, agent: Agent) -> TurnResult | None:
    """Let the guards speak, and find any reason not to call the model."""
    state, segment = tx.state, tx.state.segment
    if segment.blocked is not None:
        return End(cause="refused")
    if segment.answer:
        return _answered(state, agent)
    for finding in segment.watch.notices(agent.guards, state.counts["boredom"]):
        tx.append(e.Noticed(**vars(finding)))
    if segment.stuck and segment.stuck.cause:
        return End(cause=segment.stuck.cause)
    return End(cause="max_turns") if segment.out_of_turns else None


def _after_failure(call: ModelCall, failure: ModelFailure, tx: Transaction) -> TurnResult | StepError:
    if retry := call.bill_failure(tx, failure):
        return retry
    if failure.cause is None:
        return INTERRUPTED
    if failure.error.kind not in e.OVERFLOWS:
        return End(cause="failed", error=failure.error)
    if tx.state.segment.overflows < 2:
        # The next step shrinks the prompt.
        return Again()
    return End(cause="failed", error=failure.error.replace(message=f"{_TOO_LARGE} {failure.error.message}"))


def _after_reply(
    claimed: _Claimed, reply: Reply, judged: list[Judged | Invalid], in_text: bool, tx: Transaction
) -> TurnResult:
    run = claimed.run
    claimed.call.bill(tx, reply, run.next_call if judged else None, call_in_text=in_text)
    if tx.state.segment.blocked is not None:
        return End(cause="refused")
    if tx.state.segment.answer:
        if tx.state.transcript.calls or tx.state.transcript.arrived:
            tx.append(e.Answered())
        return _answered(tx.state, run.agent)
    calls = list(tx.state.transcript.round.values()) if judged else []
    admitted = [admit(tx, run, call, ruling) for call, ruling in zip(calls, judged, strict=True)]
    return RunCalls(calls=tuple(filter(None, admitted))) if any(admitted) else Again()


def _answered(state: RunState, agent: Agent) -> TurnResult:
    segment, transcript = state.segment, state.transcript
    if transcript.calls or transcript.arrived:
        return Again() if transcript.arrived or state.steering else IDLE
    has_checks = agent.all_checks or agent.answer_type or (state.prepared and state.prepared.seals)
    refused = segment.answer and segment.answer.stop == "refusal"
    return CHECK_ANSWER if has_checks and not segment.checked and not refused else End(cause="completed")


def _as_plan(reply: Reply) -> Reply:
    """A model that stops before it has proposed a plan has written its plan as text."""
    call = Call(
        id=f"plan{secrets.token_hex(3)[:5]}", name=PLAN_TOOL, arguments=canonical({"plan": reply.text})
    )
    return reply.replace(calls=(call,), echo=None)
