"""The wording of states and endings."""

from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Done, Failed, RunResult, Stuck, Verdict
from outlast.store import RunInfo

from .wording import Display, Tone, as_lines, display, signature

_TONES: dict[str, Tone] = {"working": "info", "waiting": "warn", "budget_exhausted": "warn"}
_TONES.update(stalled="bad", stuck="bad", failed="bad")
_LIMITS = {"max_turns": "turn", "token_budget": "token", "cost_budget": "cost", "shared_budget": "shared"}


def describe_ending(result: RunResult) -> Display:
    """`text` is the cause. `Done` says only that the model stopped, so "verified" needs a check."""
    shown, breach = _describe_outcome(result), result.outcome.seal_breach
    if not breach or isinstance(result.outcome, Done):
        return shown
    return shown.replace(tone="bad", text=as_lines(shown.text, breach))


def _describe_outcome(result: RunResult) -> Display:
    cause = result.stats.stop_cause
    match result.outcome:
        case Done(seal_breach=str(breach)) if breach:
            return display("seal breach", "bad", text=breach)
        case Done() if cause == "refused":
            return display("refused", "bad", text=result.stats.refusal or "")
        case Done(verified=Verdict(passed=passed, reason=reason)):
            return display("verified" if passed else "check failed", "good" if passed else "bad", text=reason)
        case Done():
            return display("done, not checked", "plain", "Nothing has confirmed the work.")
        case Failed(error=error):
            return display(outcome_of(result), "bad", text=f"{error.kind}: {error.message}")
        case Stuck(reason=reason):
            return display("stuck", "bad", text=reason)
    if result.outcome.kind == "cancelled":
        return display("cancelled", "plain")
    why = f"The {_LIMITS[cause]} budget ran out." if cause in _LIMITS else "The deadline passed."
    return display("budget exhausted", "warn", text=why)


def describe_state(info: RunInfo) -> Display:
    """A run's state, or its outcome if it has one."""
    if info.outcome == "done":
        return display("done", "good") if info.ok else display("done, not ok", "bad")
    if info.state == "working" and (info.retrying or not info.seq):
        return (
            display("retrying", "warn", text=info.retrying) if info.retrying else display("queued", "plain")
        )
    word, asleep = info.outcome or info.state, info.sleeper and f"Sub-agent {info.sleeper} is sleeping."
    headline = "for a person" if word == "waiting" else ""
    return display(word, _TONES.get(word, "plain"), headline, info.why or asleep or "")


def who_cancelled(stop: e.Stopping | None) -> str:
    if stop and stop.via == "parent":
        return "Its parent stopped it."
    return f"Cancelled {signed}." if stop and (signed := signature(stop)) else ""


def outcome_of(result: RunResult) -> str:
    """The outcome's kind, but for a failure that someone chose in Temporal."""
    terminated = isinstance(result.outcome, Failed) and result.outcome.error.kind == "terminated"
    return "terminated" if terminated else result.outcome.kind


def standing(verdict: Verdict | None, breach: str | None, *, done: bool = True) -> str:
    """How far the work can be trusted."""
    if breach:
        return "seal breached"
    if verdict is None:
        return "not checked" if done else "no verdict"
    return "verified" if verdict.passed else "check failed"


def standing_of(result: RunResult) -> str:
    outcome = result.outcome
    verdict = outcome.verified if isinstance(outcome, Done) else None
    return standing(verdict, outcome.seal_breach, done=isinstance(outcome, Done))
