"""Making a transcript fit its window. The free steps come first, and a summary only if they fall short.

A call is never parted from its result: a result may be thinned, and turns go only as wholes.
"""

from collections.abc import Sequence
from itertools import accumulate

from .base import Frozen
from .messages import AssistantMessage, Message, ResultMessage, UserMessage, size_of
from .results import excerpt
from .text import head_and_tail

COMPACT_AT = 0.7
COMPACT_TO = 0.45
_RECENT = 0.45
_SUMMARY = 0.2
_PEOPLE = 0.2
_THIN = 160
_NOTE = 120


class Cut(Frozen):
    """What to do to a list of messages, by their positions.

    Attributes:
        thin: The results to shorten, and to how many bytes.
        before: The messages before this one give way to a summary, except those in `keep`.
    """

    thin: dict[int, int] = {}  # noqa: RUF012
    before: int = 0
    keep: tuple[int, ...] = ()

    def apply(self, messages: Sequence[Message], summary: str = "") -> list[Message]:
        thinned = [
            _thinned(message, self.thin[n]) if n in self.thin else message
            for n, message in enumerate(messages)
        ]
        if not self.before:
            return thinned
        task, *others = (thinned[n] for n in self.keep)
        return [task, UserMessage(text=summary, origin="summary"), *others, *thinned[self.before :]]


def summary_room(goal: int) -> int:
    return int(goal * _SUMMARY)


def plan_cut(messages: Sequence[Message], goal: int) -> Cut:
    """The least loss that brings the messages down to about `goal` bytes."""
    sizes = [size_of([message]) for message in messages]
    after = [*reversed([*accumulate(reversed(sizes))]), 0]
    turns = [n for n, message in enumerate(messages) if n and isinstance(message, AssistantMessage)]
    if after[0] <= goal or not turns:
        return Cut()
    recent = next((n for n in turns if after[n] <= goal * _RECENT), turns[-1])
    thin, size = _thin_old(messages, sizes, recent, goal)
    if size <= goal:
        return Cut(thin=thin)

    results = {n: sizes[n] for n in range(recent, len(messages)) if isinstance(messages[n], ResultMessage)}
    fixed = after[recent] - sum(max(0, each - _THIN - _NOTE) for each in results.values())
    if fixed > goal and size_of(messages[recent : recent + 1]) > goal * _SUMMARY:
        # The last turn is too large even with its results thinned, so it goes too.
        recent, results = len(messages), {}
    keep = _words_to_keep(messages, sizes, recent, int(goal * _PEOPLE))
    old, kept = size - after[recent], sum(sizes[n] for n in keep)
    summarise = old - kept > summary_room(goal) * 1.5
    room = goal - (kept + summary_room(goal) if summarise else old) - (after[recent] - sum(results.values()))
    last = _share(results, max(room, int(goal * _SUMMARY)))
    return Cut(thin=last, before=recent, keep=keep) if summarise else Cut(thin=thin | last)


def render(messages: Sequence[Message], limit: int) -> str:
    """The messages as text for a summariser, each cut so that all fit in `limit` bytes."""
    parts = [part for message in messages for part in _parts(message)]
    earlier = [n for n, (who, _) in enumerate(parts) if who == "Earlier summary"]
    cuts = _share(
        {n: len(text.encode()) for n, (_, text) in enumerate(parts) if n not in earlier}, limit * 2 // 3
    )
    lines = (
        f"{who}: {head_and_tail(text, cuts[n], '…') if n in cuts else text}"
        for n, (who, text) in enumerate(parts)
    )
    return head_and_tail("\n".join(lines), limit)


def _parts(message: Message) -> list[tuple[str, str]]:
    if isinstance(message, AssistantMessage):
        said = [("Agent", message.text)] if message.text else []
        return [*said, *((f"Agent calls {call.name}", call.arguments) for call in message.calls)]
    if isinstance(message, ResultMessage):
        return [("Result", message.text)]
    return [({"summary": "Earlier summary", "runtime": "Runtime"}.get(message.origin, "User"), message.text)]


def _thin_old(
    messages: Sequence[Message], sizes: list[int], recent: int, goal: int
) -> tuple[dict[int, int], int]:
    """Drop the results that a later read replaced, then thin the oldest until the goal is met."""
    results = [(n, message) for n, message in enumerate(messages) if isinstance(message, ResultMessage)]
    latest = {message.read: n for n, message in results if message.read}
    replaced = {n: 0 for n, message in results if message.read and latest[message.read] != n}
    thin, size = dict[int, int](), sum(sizes)
    for n, limit in [
        *replaced.items(),
        *((n, _THIN) for n, _ in results if n < recent and n not in replaced),
    ]:
        if size > goal and sizes[n] > 2 * (_THIN + _NOTE):
            thin[n] = limit
            size -= sizes[n] - size_of([_thinned(messages[n], limit)])
    return thin, size


def _words_to_keep(messages: Sequence[Message], sizes: list[int], before: int, room: int) -> tuple[int, ...]:
    """The first task and the latest, word for word, and as much else from people as fits, newest first."""
    said = [(n, each.origin) for n, each in enumerate(messages) if isinstance(each, UserMessage)]
    keep = {0, max((n for n, origin in said if origin == "task"), default=0)}
    for n, origin in reversed(said):
        if n < before and n not in keep and origin in ("task", "person") and (room := room - sizes[n]) >= 0:
            keep.add(n)
    return tuple(sorted(n for n in keep if n < before))


def _share(sizes: dict[int, int], room: int) -> dict[int, int]:
    """One limit for the largest items, so that all fit in the room together."""
    left = len(sizes)
    for size in sorted(sizes.values()):
        if size * left > room:
            limit = max(room // left - _NOTE, _THIN // 2)
            return {n: limit for n, each in sizes.items() if each > limit + 2 * _NOTE}
        room, left = room - size, left - 1
    return {}


def _thinned(message: Message, limit: int) -> Message:
    if not isinstance(message, ResultMessage):
        return message
    # The ends of a fenced result hold its fence, unless they are cut very short.
    limit = max(limit, 2 * _THIN) if limit and "<untrusted-data" in message.text[:32] else limit
    fields = {name: getattr(message, name) for name in ResultMessage.model_fields}
    return ResultMessage(**{**fields, "text": excerpt(message.text, limit, message.source)})
