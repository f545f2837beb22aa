"""Outcomes, and the list of runs."""

from outlast.base.text import clip
from outlast.core.log.entries import Ended
from outlast.core.protocol.outcomes import Done, Failed, RunResult, Stuck, Summary, Verdict
from outlast.store import RunInfo

from ..exits import Exit
from ..terminal import Line, quoted
from .figures import count, duration, moment, money, spend

RUN_COLUMNS = ("RUN", "AGENT", "STATE", "TURNS", "COST", "STARTED", "TASK")
_LIMITS = {"max_turns": "turn", "token_budget": "token", "cost_budget": "cost"}
_STANDINGS = {
    "verified": ("Verified: every check passed.", "green"),
    "check failed": ("Not verified: a check failed.", "red"),
    "seal breached": ("Not verified: a seal was breached, so no check counts.", "red"),
    "no verdict": ("Not verified: the run stopped with no verdict.", "yellow"),
    "not checked": ("Not checked: nothing has confirmed the work.", "yellow"),
}


def standing(verdict: Verdict | None, breach: str | None, *, done: bool = True) -> str:
    """How far the work can be trusted."""
    if breach:
        return "seal breached"
    if verdict is None:
        return "not checked" if done else "no verdict"
    return "verified" if verdict.passed else "check failed"


def standing_of(result: RunResult) -> str:
    done = result.outcome
    return (
        standing(done.verified, done.seal_breach)
        if isinstance(done, Done)
        else standing(None, None, done=False)
    )


def outcome_of(result: RunResult) -> str:
    """The outcome's kind, but for a failure that someone chose in Temporal."""
    outcome = result.outcome
    return (
        "terminated" if isinstance(outcome, Failed) and outcome.error.kind == "terminated" else outcome.kind
    )


def title_of(result: RunResult) -> tuple[str, str]:
    if result.ok:
        return "Done", "bold green"
    word = outcome_of(result) if isinstance(result.outcome, Failed) else Exit.of(result).name
    return word.replace("_", " ").capitalize(), "bold red"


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
    if cause := _cause(result):
        lines += quoted(cause)
    lines.append([_STANDINGS[standing_of(result)]])
    if stats.ended_on_failed_call:
        lines.append([("Ended on a failed call: the model's last tool call had failed.", "yellow")])
    return lines


def _cause(result: RunResult) -> str | None:
    stats = result.stats
    match result.outcome:
        case Failed(error=error):
            return f"{error.kind}: {error.message}"
        case Stuck(reason=reason):
            return reason
        case Done(seal_breach=str(breach)):
            return breach
        case Done() if stats.stop_cause == "refused":
            return stats.refusal
        case Done(verified=verdict) if verdict:
            return verdict.reason
    if stats.stop_cause in _LIMITS:
        return f"The {_LIMITS[stats.stop_cause]} budget ran out."
    return "The deadline passed." if stats.stop_cause == "deadline" else None


def figures_of(info: RunInfo) -> str:
    return f"{count(info.turns, 'turn')}, {spend(info.usage.total, info.cost_usd)}"


def state_of(info: RunInfo, ended: Ended | None = None) -> tuple[str, str]:
    """The run's outcome or state, and its style."""
    if info.outcome:
        kind = outcome_of(ended.result) if ended else info.outcome
        word = "done, not ok" if kind == "done" and not info.ok else kind
        return word, "green" if info.ok else "red"
    if info.state == "working" and (info.retrying or not info.seq):
        return "retrying" if info.retrying else "queued", "yellow"
    return info.state, "cyan" if info.state == "working" else "yellow"


def run_row(info: RunInfo, ended: Ended | None = None) -> Line:
    figures = f"{info.turns:,}", money(info.cost_usd, "-"), moment(info.started_at)
    return [info.run_id, info.agent, state_of(info, ended), *figures, clip(" ".join(info.task.split()), 80)]
