"""What guards and checks do to a run's state."""

from outlast.core.log import entries as e
from outlast.core.log.state import RunState
from outlast.core.policy.taint import Taint


def apply_finding(
    state: RunState,
    entry: e.Noticed | e.Checked | e.Breached | e.TodoUpdated | e.Escalated | e.ConditionsMeasured,
) -> None:
    segment = state.segment
    match entry:
        case e.Noticed():
            state.counts[entry.guard] += 1
            segment.notice(entry)
            state.late = state.late[entry.guard == "late_result" :]
            state.today = entry.at.date() if entry.guard == "date" else state.today
            if not entry.cause and not entry.quiet:
                state.notify(entry.text)
        case e.Checked(verdict=verdict):
            segment.checked = entry
            segment.misfits = segment.misfits + 1 if e.TYPE_CHECK in entry.results else 0
            state.counts["failed_checks"] += verdict is not None and not verdict.passed
            if entry.sent_back and verdict:
                segment.check_retries += 1
                # A check's output may quote the workspace.
                state.taint |= Taint(private=bool(state.prepared and state.prepared.workspace))
                state.notify(f"The work is not done. Put this right, then answer again.\n{verdict.reason}")
        case e.Breached():
            state.breach, state.counts["seal_breach"] = entry.description, 1
        case e.TodoUpdated():
            state.todo = entry.steps
        case e.Escalated():
            segment.watch.escalation.judged(entry.step)
            state.counts["step_escalations"] += entry.attempted
        case e.ConditionsMeasured():
            segment.sensed.append(entry)
