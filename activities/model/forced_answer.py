"""The last model call of a run that has run out: tools are forbidden, and the model says where it got to."""

from functools import partial

from outlast.activities.runtime.agents import UnknownAgent
from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.errors import StepError
from outlast.activities.runtime.toolboxes import Toolbox
from outlast.core.context.messages import Reply
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import StopCause
from outlast.core.protocol.steps import Again, End, TurnResult
from outlast.store.endings import abandon_work
from outlast.store.journal import Transaction

from .billing import Models
from .call import ModelCall, ModelFailure
from .instructions import system_prompt
from .prompt import Prompts
from .step import ModelStep

# How long the call may take, and how long past the deadline.
_SECONDS, _OVERTIME_SECONDS = 600, 60
_RAN_OUT: dict[StopCause, str] = {
    "max_turns": "The run has used all its turns.",
    "token_budget": "The run has used its token budget.",
    "cost_budget": "The run has used its cost budget.",
    "deadline": "The run has reached its deadline.",
    "monotony": "The run is being stopped for using one tool over and over.",
}
_ANSWER_NOW = (
    "You cannot call tools any more. Give your final answer now from what you know, "
    "and say plainly what is unfinished or unchecked."
)
_IN_WORDS = "That was a tool call, and no more can be made. Give your final answer in words."


async def force_answer(attempt: Attempt, n: int, cause: StopCause, *, last_try: bool = False) -> TurnResult:
    """The run ends whatever becomes of this. A call that overflows or comes as text gets a second try."""
    attempt.inflight.halts = ("cancelled",)
    try:
        step = ModelStep(attempt, attempt.key(f"m{n}{'.again' * last_try}"), await Models.of(attempt))
    except UnknownAgent:
        return End(cause=cause)
    if not step.models.cards:
        return End(cause=cause)
    tools = attempt.worker.toolboxes.get(step.models.agent)
    instructions = await system_prompt(step, tools, read_new=False)
    call = await step.claim(lambda tx: _claim(tx, step, cause, tools, instructions))
    if isinstance(call, TurnResult):
        return call
    reply = await call.make()
    in_text = isinstance(reply, Reply) and call.has_call_in_text(reply)
    result = await step.commit(call, partial(_bill, call, reply, in_text))
    if not last_try and (in_text or (isinstance(reply, ModelFailure) and reply.error.kind in e.OVERFLOWS)):
        return await force_answer(attempt, n, cause, last_try=True)
    return result


def _claim(
    tx: Transaction, step: ModelStep, cause: StopCause, tools: Toolbox, instructions: str
) -> ModelCall | End | StepError:
    deadline = tx.state.segment.started.deadline_at
    abandon_work(tx)
    if tx.state.steering or tx.state.transcript.arrived:
        tx.append(e.Heard())
    if not tx.state.segment.wound_up:
        tx.append(e.Noticed(guard="forced_answer", text=f"{_RAN_OUT[cause]} {_ANSWER_NOW}"))
    prompts = Prompts(tx, step.models, tools, instructions)
    left = max((deadline - tx.now).total_seconds(), 0) if deadline else _SECONDS
    for request in prompts.for_forced_answer(min(left + _OVERTIME_SECONDS, _SECONDS)):
        if not isinstance(call := step.models.claim(tx, step.key.step, request), str):
            return call
    return End(cause=cause)


def _bill(call: ModelCall, reply: Reply | ModelFailure, in_text: bool, tx: Transaction) -> Again:
    if isinstance(reply, ModelFailure):
        call.bill_failure(tx, reply)
    else:
        call.bill(tx, reply, call_in_text=in_text)
    if in_text:
        tx.append(e.Noticed(guard="forced_answer", text=_IN_WORDS))
    return Again()
