"""The one place where a run's ending is worked out."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from outlast.base.text import clip
from outlast.core.protocol.outcomes import (
    BudgetExhausted,
    Cancelled,
    Done,
    Error,
    Failed,
    Homeostat,
    Outcome,
    RunResult,
    Stats,
    StopCause,
    Stuck,
    Summary,
)
from outlast.core.replies.calls_in_text import has_call_in_text
from outlast.core.spending.budget import NOTHING

from . import entries as e
from .segment import Segment
from .state import RunState

LOST = Error(kind="lost", message="The attempt that made this call did not report back.")


def abandoned(how: str, kind: str = "terminated") -> Error:
    return Error(kind=kind, message=f"The workflow closed in Temporal before the run had ended: {how}")


def lost(claim: e.ModelCalled, text: str = "") -> e.ModelFailed:
    """A model call whose attempt is gone. It may have been billed, so its reservation stays."""
    return e.ModelFailed(
        step=claim.step,
        purpose=claim.purpose,
        model=claim.model,
        error=LOST,
        cut=True,
        text=text,
        call_in_text=has_call_in_text(text),
        cost_usd=0 if claim.priced else None,
        charged=claim.draw.reserved if claim.draw else NOTHING,
    )


def loose_ends(state: RunState) -> Iterator[e.Entry]:
    """Entries that close a stopped run's requests and calls. Sub-agents and calls in doubt stay open."""
    for request in list(state.requests.values()):
        yield e.Decided(
            request_id=request.request_id, call=request.call, decision="withdrawn", reason="The run stopped."
        )
    for call in state.transcript.unfinished():
        if not call.dispatched:
            text = "Not run: the run was stopped first."
            yield e.Returned(call=call.number, tool=call.call.name, status="skipped", text=text)
        elif not call.in_doubt and not call.spawned:
            text = "The run was stopped before this call finished."
            yield e.Returned(call=call.number, tool=call.call.name, status="interrupted", text=text)


def observations(state: RunState, cause: StopCause) -> Iterator[e.Noticed]:
    """What is worth recording about the way that the model stopped."""
    if refusal := _refusal(state, cause):
        yield e.Noticed(guard="refusal", text=refusal.refusal or "The model refused.", quiet=True)
    elif _ended_on_failed_call(state, cause):
        yield e.Noticed(
            guard="failed_last_call", text="The model finished, and its last call had failed.", quiet=True
        )


def _refusal(state: RunState, cause: StopCause) -> e.Replied | None:
    answer = state.segment.answer
    return answer if cause == "completed" and answer and answer.stop == "refusal" else None


def _ended_on_failed_call(state: RunState, cause: StopCause) -> bool:
    return cause == "completed" and state.segment.last_call_failed and not _refusal(state, cause)


def _homeostat(segment: Segment) -> Homeostat | None:
    if not segment.sensed:
        return None
    start, end, *_ = [*(sensed.conditions for sensed in segment.sensed), None]
    return Homeostat(start=start, end=end, peak_window_share=segment.peak_window_share)


def ending(state: RunState, cause: StopCause, error: Error | None, now: datetime) -> e.Ended:
    segment, spend, counts, refusal = state.segment, state.spend, state.counts, _refusal(state, cause)
    reason = refusal.refusal if refusal else segment.blocked if cause == "refused" else None
    stats = Stats(
        stop_cause="refused" if refusal else cause,
        stop_reason=segment.stop_reason,
        refusal=clip(reason, 4000) if reason else None,
        exhausted=cause == "max_turns",
        malformed_tool_args=counts["malformed_tool_args"],
        blocked_sends=counts["blocked_sends"],
        taint=state.taint,
        homeostat=_homeostat(segment),
        cost_usd=spend.cost_usd,
        ended_on_failed_call=_ended_on_failed_call(state, cause),
        compactions=counts["compactions"],
        context_overflows=counts["context_overflows"],
        boredom_notices=counts["boredom"],
        step_escalations_attempted=counts["step_escalations"],
        step_escalations_revised=counts["revise_step"],
        usage_complete=spend.complete,
        own=state.own if state.forked_from else None,
    )
    outcome = _outcome(state, cause, error)
    result = RunResult(run_id=state.run_id, outcome=outcome, remembered=state.remembered, stats=stats)
    summary = Summary(
        run_id=state.run_id,
        agent=state.first.agent,
        model=segment.model,
        outcome=outcome.kind,
        stop_cause=stats.stop_cause,
        ok=result.ok,
        turns=outcome.turns,
        tools_called=outcome.tools_called,
        tokens=spend.usage.total,
        usage=spend.usage,
        usage_complete=spend.complete,
        cost_usd=spend.cost_usd,
        started_at=state.born,
        ended_at=now,
        duration_seconds=state.worked_seconds + (now - segment.started.at).total_seconds(),
        waited_seconds=state.waited_seconds,
        forked_from=state.forked_from,
        own=stats.own,
    )
    return e.Ended(
        segment=segment.started.segment,
        result=result,
        summary=summary,
        in_doubt=bool(state.transcript.calls),
        bounds=state.bounds.replace(limits=()) if state.lineage else None,
    )


def _outcome(state: RunState, cause: StopCause, error: Error | None) -> Outcome:
    segment = state.segment
    work: dict[str, Any] = {
        "turns": state.turns,
        "tools_called": state.counts["tools_called"],
        "usage": state.spend.usage,
        "seal_breach": state.breach,
    }
    if cause == "completed" and segment.answer:
        return Done(
            text=segment.answer.text,
            output=segment.checked and segment.checked.output,
            verified=segment.checked and segment.checked.verdict,
            contract=state.prepared.contract if state.prepared else {},
            **work,
        )
    if cause == "refused":
        return Done(text="", **work)
    work["last_text"] = segment.last_text
    if cause in ("max_turns", "token_budget", "cost_budget", "shared_budget", "deadline"):
        return BudgetExhausted(deadline_reached=cause == "deadline", **work)
    if cause in ("repeat", "monotony", "no_output") and segment.stuck:
        return Stuck(reason=segment.stuck.text, repeated=segment.stuck.count, **work)
    if cause == "cancelled":
        return Cancelled(**work)
    return Failed(
        error=error or Error(kind="internal", message=f"The record does not explain {cause}."), **work
    )
