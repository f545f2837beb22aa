"""Step escalation: a second opinion on a finished step. The judge sees no tool output."""

import re

from outlast.base.text import clip
from outlast.core.context.messages import Reply
from outlast.core.context.todo import show_todo
from outlast.core.guards.settings import Guards
from outlast.core.log import entries as e
from outlast.core.log.state import RunState
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.steps import Again, TurnResult
from outlast.store.journal import Transaction

from .auxiliary import AuxiliaryCall

_INSTRUCTIONS = (
    "An agent has marked a step of its plan as done, and something looks wrong. From the plan and the "
    "counts alone, say whether the plan still stands. Reply with one word: ACCEPT or REVISE."
)
# The judge has read text that the agent wrote, so its own words stay out of the transcript.
_REVISE = (
    "The step that you just finished looks doubtful. Check that it is really done, and revise your plan "
    "before you go on."
)


def judge_if_due(state: RunState, guards: Guards, step: str) -> AuxiliaryCall[TurnResult] | None:
    if (suspect := state.segment.watch.escalation.suspect(guards, state.counts["step_escalations"])) is None:
        return None
    span = suspect.span

    def apply(tx: Transaction, reply: Reply | Error) -> TurnResult:
        found = (
            re.search(r"\b(accept|revise)", reply.text, re.IGNORECASE) if isinstance(reply, Reply) else None
        )
        paid = not (isinstance(reply, Error) and reply.kind.endswith("_budget"))
        revise = None if found is None else found[1].lower() == "revise"
        tx.append(e.Escalated(step=span.text, why=suspect.why, attempted=paid, revise=revise))
        if revise:
            tx.append(e.Noticed(guard="revise_step", text=_REVISE))
        return Again()

    calls = ", ".join(f"{tool} {count} times" for tool, count in span.tools.most_common(20)) or "none"
    prompt = (
        f"Task: {clip(state.first.task, 2000)}\n\nPlan:\n{show_todo(state.todo)}\n\nStep: {span.text}\n"
        f"Why it is in doubt: {suspect.why}.\nIts calls: {calls}. Of those, {span.failed} failed."
    )
    return AuxiliaryCall(
        step=f"{step}.judge", purpose="step_judge", instructions=_INSTRUCTIONS, prompt=prompt, apply=apply
    )
