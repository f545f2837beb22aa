"""How a new run differs from its record."""

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence

from outlast.base.text import canonical, clip
from outlast.core.context.results import READ_TOOL
from outlast.core.context.todo import TODO_TOOL
from outlast.core.log import entries as e
from outlast.core.policy.approvers import Approval, in_words, is_weaker
from outlast.core.policy.gate import PLAN_TOOL
from outlast.core.protocol.outcomes import RunResult
from outlast.core.protocol.steps import WAIT_TOOL, WITHDRAW_TOOL
from outlast.presentation import describe_ending, outcome_of, standing_of
from outlast.toolkit.catalog import SEARCH_TOOL

from .playback import NOT_ON_RECORD, CallKeys, Playback
from .recording import RecordedCall, Recording, call_label
from .report import Comparison, Figures, Score, Status

# With these a model only keeps house.
_UNCOMPARED = (READ_TOOL, TODO_TOOL, WAIT_TOOL, SEARCH_TOOL, WITHDRAW_TOOL)
# Whether it is a regression, and what it is.
_Difference = tuple[bool, str]


def compare(playback: Playback, new: Recording, scores: Mapping[str, Score]) -> Comparison:
    old = playback.recording
    found = [
        *_endings(old, new),
        *_calls(old, new, playback.keys),
        *(
            (True, f'The scorer "{name}" failed. {each.reason}'.strip())
            for name, each in scores.items()
            if not each.passed
        ),
    ]
    regressions = tuple(text for worse, text in found if worse)
    status: Status = "changed" if found or playback.divergences else "same"
    if not all(each.live for each in playback.divergences):
        status = "diverged"
    return Comparison(
        run_id=old.run_id,
        status="regressed" if regressions else status,
        recorded=_figures(old),
        new=_figures(new),
        regressions=regressions,
        changes=tuple(text for worse, text in found if not worse),
        divergences=tuple(playback.divergences),
        not_judged=tuple(playback.not_judged),
        scores=dict(scores),
    )


def _figures(run: Recording) -> Figures:
    result = run.result
    return Figures(
        outcome=_outcome(result),
        ok=result.ok,
        text=result.text,
        calls=len(run.calls),
        turns=sum(reply.purpose == "turn" for each in run.tree() for reply in each.of_kind(e.Replied)),
        cost_usd=result.stats.cost_usd,
    )


def _outcome(result: RunResult) -> str:
    if result.ok or result.outcome.kind != "done":
        return outcome_of(result).replace("_", " ")
    return "refused" if result.stats.stop_cause == "refused" else standing_of(result)


def _why(result: RunResult) -> str:
    shown = describe_ending(result)
    return clip(f"{shown.headline} {shown.text}".strip(), 1000)


def _endings(old: Recording, new: Recording) -> Iterator[_Difference]:
    was, now = old.result, new.result
    # A new run that fails for a cause of its own is no better for the old one having failed too.
    fails = now.outcome.kind == "failed" and getattr(was.outcome, "error", None) != now.outcome.error
    if _outcome(was) != _outcome(now) or fails:
        why = "" if now.ok else _why(now)
        yield was.ok or fails, f"The outcome was {_outcome(was)}, and is {_outcome(now)}. {why}".strip()
    elif was.output != now.output:
        answers = [clip(canonical(each.output), 300) for each in (was, now)]
        yield False, f"The answer was {answers[0]}, and is {answers[1]}"
    # A conversation has an ending for each reply.
    before, after = (
        [end.result for end in run.of_kind(e.Ended)[:-1] if not end.result.ok] for run in (old, new)
    )
    for result in after[len(before) :]:
        yield True, f"An earlier reply ends as {_outcome(result)}. {_why(result)}"


def _calls(old: Recording, new: Recording, keys: CallKeys) -> Iterator[_Difference]:
    def key(call: RecordedCall) -> str:
        # A sub-agent's task and a plan are prose. What comes of them is compared instead.
        return call.tool if call.sub_run_id or call.tool == PLAN_TOOL else keys.of(call.tool, call.arguments)

    before, after = _attempted(old), _attempted(new)
    unmatched, added = defaultdict[str, deque[RecordedCall]](deque), list[RecordedCall]()
    for call in before:
        unmatched[key(call)].append(call)
    for call in after:
        if same := unmatched[key(call)]:
            yield from _same_call(same.popleft(), call)
        else:
            added.append(call)
    refused = {keys.of(call.tool, call.arguments): call for call in new.calls if _refused(call)}
    for call in (call for calls in unmatched.values() for call in calls):
        why = refused.get(keys.of(call.tool, call.arguments))
        yield _of(call, "Dropped", call.ran, f". It is {why.status} now: {why.result}" if why else "")
    yield from (_of(call, "New", worse=True) for call in added)
    known = {keys.of(call.tool, call.arguments) for call in old.calls}
    for call in (call for each, call in refused.items() if each not in known):
        yield False, f"New {call.status} call: {call_label(call.tool, call.arguments)}"
    effects = [[key(call) for call in calls if call.has_side_effect] for calls in (before, after)]
    if effects[0] != effects[1] and sorted(effects[0]) == sorted(effects[1]):
        yield False, "The side effects come in another order."


def _attempted(run: Recording) -> list[RecordedCall]:
    """The calls that the policy let through, or put to a person."""
    made = (call for call in run.calls if not _refused(call))
    return [call for call in made if call.has_side_effect or call.tool not in _UNCOMPARED]


def _refused(call: RecordedCall) -> bool:
    return not (call.ran or call.asked or call.result == NOT_ON_RECORD)


def _of(call: RecordedCall, how: str, worse: bool, why: str = "") -> _Difference:
    what = "side effect" if call.has_side_effect else "call"
    return worse and call.has_side_effect, f"{how} {what}: {call_label(call.tool, call.arguments)}{why}"


def _same_call(old: RecordedCall, new: RecordedCall) -> Iterator[_Difference]:
    label = call_label(new.tool, new.arguments)
    if old.asked != new.asked:
        yield old.asked, f"{'No longer asks' if old.asked else 'Now asks'} a person about: {label}"
    elif old.ran != new.ran or (old.status != "denied" and (old.status == "ok") != (new.status == "ok")):
        result = clip(new.result or "", 300)
        yield new.has_side_effect, f"Was {old.status}, and is {new.status}: {label}. {result}"
    if new.asked and is_weaker(now := new.judged.ruling.required, was := old.judged.ruling.required):
        yield True, f"Needed {_approvers(was)}, and now needs {_approvers(now)}: {label}"
    if new.has_side_effect and new.message < old.message:
        yield True, f"Acts after message {new.message}, where it waited for message {old.message}: {label}"


def _approvers(required: Sequence[Approval]) -> str:
    excluded = ", ".join(dict.fromkeys(name for need in required for name in need.exclude))
    return (in_words(required) or "anyone") + (f" other than {excluded}" if excluded else "")
