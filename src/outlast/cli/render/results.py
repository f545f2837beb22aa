"""Outcomes, and the list of runs."""

from collections.abc import Iterable

from outlast.base.text import clip
from outlast.core.log.entries import Ended
from outlast.core.protocol.outcomes import RunResult, Summary
from outlast.presentation import (
    count,
    describe_ending,
    describe_state,
    duration,
    money,
    outcome_of,
    spend,
    standing_of,
)
from outlast.store import RunInfo

from ..terminal import STYLES, Line, quoted
from .figures import moment

RUN_COLUMNS = ("RUN", "AGENT", "STATE", "TURNS", "COST", "STARTED", "TASK")
_STANDINGS = {
    "verified": ("Verified: every check passed.", "green"),
    "check failed": ("Not verified: a check failed.", "red"),
    "seal breached": ("Not verified: a seal was breached, so no check counts.", "red"),
    "no verdict": ("Not verified: the run stopped with no verdict.", "yellow"),
    "not checked": ("Not checked: nothing has confirmed the work.", "yellow"),
}


def title_of(result: RunResult) -> tuple[str, str]:
    return ("Done", "bold green") if result.ok else (describe_ending(result).word.capitalize(), "bold red")


def result_lines(result: RunResult, summary: Summary | None) -> list[Line]:
    outcome, stats = result.outcome, result.stats
    figures = [
        count(outcome.turns, "turn"),
        count(outcome.tools_called, "tool call"),
        spend(outcome.usage.total, stats.cost_usd, complete=stats.usage_complete),
    ]
    if summary:
        waited = f" ({duration(summary.waited_seconds)} waiting)" if summary.waited_seconds else ""
        figures.append(duration(summary.duration_seconds) + waited)
    lines: list[Line] = [[title_of(result), ": ", ", ".join(figures)]]
    if own := stats.own:
        done = f"{count(own.turns, 'turn')}, {count(own.tools_called, 'tool call')}"
        lines.append([f"Of that, the fork's own: {done}, {spend(own.usage.total, own.cost_usd)}"])
    if cause := describe_ending(result).text:
        lines += quoted(cause)
    lines.append([_STANDINGS[standing_of(result)]])
    if stats.ended_on_failed_call:
        lines.append([("Ended on a failed call: the model's last tool call had failed.", "yellow")])
    return lines


def figures_of(info: RunInfo) -> str:
    own, since = info.own, " since the fork" if info.forked_from else ""
    return f"{count(own.turns, 'turn')}, {spend(own.usage.total, own.cost_usd)}{since}"


def state_of(info: RunInfo, ended: Ended | None = None) -> tuple[str, str]:
    """The run's outcome or state, and its style."""
    state = describe_state(info)
    return outcome_of(ended.result) if ended and info.outcome == "failed" else state.word, STYLES[state.tone]


def run_row(info: RunInfo, ended: Ended | None = None) -> Line:
    """A fork shows its own figures, so that a column adds up to what was spent."""
    own, task = info.own, " ".join(["(fork)"] * bool(info.forked_from) + info.task.split())
    figures = f"{own.turns:,}", money(own.cost_usd, "-"), moment(info.started_at)
    return [info.run_id, info.agent, state_of(info, ended), *figures, clip(task, 80)]


def stall_lines(infos: Iterable[RunInfo]) -> list[Line]:
    return [[(f"{info.run_id} is stalled: ", "yellow"), info.why] for info in infos if info.why]
