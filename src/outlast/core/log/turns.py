"""What each turn used, and what the record shows of why it cost more than the one before.

A turn's figures depend only on its own entries and those of the turn before, so any stretch of a run can be
read by itself.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal

from outlast.base.records import Record
from outlast.core.spending.usage import Usage

from . import entries as e
from .prompts import turn_served
from .spend import Spend
from .transcript import BYTES_A_TOKEN

KINDS = ("model_call", "reply", "no_reply", "result", "compaction", "ended")

# A turn has jumped when it costs so many times the last, and the rise is worth so many input tokens.
_JUMP, _LEAST_RISE = 1.5, 500
# A cause is named when it accounts for this share of the rise.
_MATERIAL = 0.2
# The record has no prices for each kind of token, so their usual ratios weigh the causes.
_CACHED_WEIGHT, _OUTPUT_WEIGHT = 0.1, 4
# No provider promises to keep a cached prompt for longer by default.
_CACHE_LIFE = timedelta(minutes=5)

CauseKind = Literal[
    "model", "retries", "compaction", "judge", "prefix", "wait", "cache_miss", "result", "growth", "reply"
]


class Cause(Record):
    """One reason for a jump, with the `tokens` that it concerns.

    Attributes:
        names: The earlier model, the parts of the prefix that changed, or the tool with the largest result.
        seconds: How long the wait was.
    """

    kind: CauseKind
    tokens: int = 0
    names: tuple[str, ...] = ()
    seconds: float | None = None


class Turn(Record):
    """A turn, with the failed tries and the summaries that led up to its reply. Sub-agents are left out.

    Attributes:
        seq: The entry that completes it: its reply, or the run's ending if it got none.
        forced: It is the last answer of a run that has run out. A resumed run's next turn has its number too.
        changed: Which of model, instructions, tools and settings differ from the turn before.
        jumped: It cost at least half as much again as the turn before. `causes` says why.
    """

    turn: int
    seq: int
    forced: bool
    model: str
    version: str | None
    usage: Usage
    usage_complete: bool
    cost_usd: float | None
    changed: tuple[str, ...] = ()
    jumped: bool = False
    causes: tuple[Cause, ...] = ()


@dataclass(slots=True)
class _Tally:
    """What has happened since the last reply."""

    spend: Spend = field(default_factory=Spend)
    call: e.ModelCalled | None = None
    reply: Usage | None = None
    extra: dict[CauseKind, Usage] = field(default_factory=dict)
    compacted: bool = False
    results: dict[str, int] = field(default_factory=dict)


class Turns:
    """Takes a run's entries in order, and gives each turn as it is completed."""

    def __init__(self) -> None:
        self._before, self._now = _Tally(), _Tally()

    def take(self, entry: e.Entry) -> Turn | None:
        now = self._now
        match entry:
            case e.ModelCalled() | e.Replied() | e.ModelFailed() if entry.purpose == "review":
                pass  # A check's call belongs to no turn.
            case e.ModelCalled() if entry.purpose in e.SPOKEN or not now.call:
                now.call = entry
            case e.Replied() if entry.purpose in e.SPOKEN:
                now.spend.bill(entry)
                now.reply = entry.usage
                return self._close(entry.seq)
            case e.Replied() | e.ModelFailed():
                now.spend.bill(entry)
                aside: CauseKind = "compaction" if entry.purpose == "summary" else "judge"
                kind = "retries" if isinstance(entry, e.ModelFailed) else aside
                now.extra[kind] = now.extra.get(kind, Usage()) + (entry.usage or Usage())
            case e.Returned():
                now.results[entry.tool] = now.results.get(entry.tool, 0) + len(entry.text.encode())
            case e.Compacted():
                now.compacted = True
            case e.Ended() if now.call:
                return self._close(entry.seq)
        return None

    def _close(self, seq: int) -> Turn | None:
        before, now, self._now = self._before, self._now, _Tally()
        self._before = now
        if not (call := now.call):
            return None
        changed = _changed(before.call, call) if before.call and call.purpose in e.SPOKEN else ()
        jumped = _jumped(before, now, changed)
        return Turn(
            turn=turn_served(call),
            seq=seq,
            forced=call.purpose == "forced_answer",
            model=call.model,
            version=call.version,
            usage=now.spend.usage,
            usage_complete=now.spend.complete,
            cost_usd=now.spend.cost_usd,
            changed=changed,
            jumped=jumped,
            causes=tuple(_causes(before, now, changed)) if jumped else (),
        )


def turns_of(entries: Iterable[e.Entry]) -> Iterator[Turn]:
    return filter(None, map(Turns().take, entries))


def _changed(before: e.ModelCalled, now: e.ModelCalled) -> tuple[str, ...]:
    old, new = (each.setup.parts if each.setup and each.purpose in e.SPOKEN else {} for each in (before, now))
    parts = [name for name in new if old.get(name, new[name]) != new[name]]
    return (*["model"] * (before.model != now.model), *parts)


def _weight(usage: Usage) -> float:
    saved = usage.cache_read_tokens * (1 - _CACHED_WEIGHT)
    return usage.input_tokens - saved + usage.output_tokens * _OUTPUT_WEIGHT


def _jumped(before: _Tally, now: _Tally, changed: tuple[str, ...]) -> bool:
    """By cost, or by weighted tokens where a price is unknown."""
    if not (before.reply and before.spend.complete):
        return False
    old, new = _weight(before.spend.usage), _weight(now.spend.usage)
    notable = new - old >= _LEAST_RISE or "model" in changed
    if before.spend.cost_usd is not None and now.spend.cost_usd is not None:
        old, new = before.spend.cost_usd, now.spend.cost_usd
    return notable and new > 0 and new >= old * _JUMP


def _causes(before: _Tally, now: _Tally, changed: tuple[str, ...]) -> Iterator[Cause]:
    least = max((_weight(now.spend.usage) - _weight(before.spend.usage)) * _MATERIAL, _LEAST_RISE / 2)
    if before.call and "model" in changed:
        yield Cause(kind="model", names=(before.call.model,))
    for kind, usage in now.extra.items():
        if _weight(usage) >= least:
            yield Cause(kind=kind, tokens=usage.total)
    if not ((old := before.reply) and (new := now.reply) and before.call and now.call):
        return
    cached = min(old.cache_read_tokens + old.cache_write_tokens, new.input_tokens)
    if (missed := cached - new.cache_read_tokens) >= least:
        if rewritten := (*changed, *["messages"] * bool(now.compacted or now.call.squeeze)):
            yield Cause(kind="prefix", tokens=missed, names=rewritten)
        elif (waited := now.call.at - before.call.at) > _CACHE_LIFE:
            yield Cause(kind="wait", tokens=missed, seconds=waited.total_seconds())
        else:
            yield Cause(kind="cache_miss", tokens=missed)
    if (grown := new.input_tokens - old.input_tokens) >= least:
        tool = max(now.results, key=now.results.__getitem__, default=None)
        if tool and now.results[tool] / BYTES_A_TOKEN >= grown / 2:
            yield Cause(kind="result", tokens=grown, names=(tool,))
        else:
            yield Cause(kind="growth", tokens=grown)
    if (new.output_tokens - old.output_tokens) * _OUTPUT_WEIGHT >= least:
        yield Cause(kind="reply", tokens=new.output_tokens)
