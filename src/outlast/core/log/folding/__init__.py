"""Folding a run's entries, in order, into its state.

Nothing else changes a state, so every worker and every reader that has the same entries has the same one.
"""

from outlast.core.log import entries as e
from outlast.core.log.checkpoints import told_of
from outlast.core.log.segment import Segment
from outlast.core.log.state import RunState
from outlast.core.policy.taint import Taint

from .calls import apply_call, apply_request, learn_late
from .findings import apply_finding
from .inputs import apply_signal, fork, start
from .model import apply_model


def begin(run_id: str, started: e.Started) -> RunState:
    state = RunState(run_id, started, Segment(started), started.at, [started.agent], today=started.today)
    apply(state, started)
    return state


def apply(state: RunState, entry: e.Entry) -> None:
    state.segment.track_stall(entry)
    state.segment.track_replying(entry)
    state.checkpoints.apply(entry)
    match entry:
        case e.ModelCalled() | e.Replied() | e.ModelFailed():
            apply_model(state, entry)
        case e.CallEntry() if entry.call in state.transcript.calls:
            apply_call(state, entry, state.transcript.calls[entry.call])
        case e.LateResult() if entry.call in state.interrupted:
            learn_late(state, entry, state.interrupted.pop(entry.call))
        case e.Stalled(call=int(number)):
            state.transcript.calls[number].running = None
        case e.Approved(request_id=key):
            state.requests[key] = state.transcript.calls[entry.call].count(state.requests[key], entry)
        case e.Requested() | e.Decided():
            apply_request(state, entry)
        case e.Steered() | e.Heard() | e.Paused() | e.Unpaused() | e.Stopping() | e.Woken():
            apply_signal(state, entry)
        case (
            e.Noticed()
            | e.Checked()
            | e.Breached()
            | e.TodoUpdated()
            | e.Escalated()
            | e.ConditionsMeasured()
        ):
            apply_finding(state, entry)
        case e.Started():
            start(state, entry)
        case e.Prepared():
            state.prepared = entry
        case e.Undone():
            state.notify(told_of(entry))
        case e.Compacted():
            state.transcript.compact(entry.cut, entry.summary, entry.tokens_after)
            state.counts["compactions"] += entry.summarised
            state.segment.compacted, state.segment.compacting = not entry.unfinished, entry.unfinished
            if entry.cut.before:
                # The notices of later dates may have gone with their turns.
                state.today = state.first.today
        case e.Instructed():
            state.instructed.setdefault(state.agent, {})[entry.tool] = entry.text
            state.taint |= Taint(private=entry.private)
        case e.Tainted():
            state.taint |= entry.taint
        case e.Forked():
            fork(state, entry)
        case e.Ended():
            state.segment.ended, state.worked_seconds = entry, entry.summary.duration_seconds
