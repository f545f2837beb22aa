"""Making a transcript fit its window. The free steps come first, and a summary only if they fall short.

A call is never parted from its result: a result may be thinned, and turns go only as wholes.
"""

from collections.abc import Sequence
from itertools import accumulate

from outlast.base.records import Record

from .messages import AssistantMessage, Message, ResultMessage, UserMessage, size_of
from .results import excerpt, shorten

_COMPACT_AT, _COMPACT_TO = 0.7, 0.45
# Shares of what the tasks and the preamble leave of the window, for when they fill much of it.
_CROWDED_AT, _CROWDED_TO = 0.6, 0.25
# Shares of what the tasks leave of the goal.
_RECENT, _SUMMARY, _PEOPLE, _UNHEARD = 0.45, 0.2, 0.2, 1.5
# Bytes: an old result's two ends, what marks a cut, and the shortest summary worth writing.
_THIN, _NOTE, _SHORTEST_SUMMARY = 160, 120, 200
_EARLIER = "Earlier summary"


class Cut(Record):
    """What to do to a list of messages, by their positions.

    Attributes:
        thin: The messages to shorten, and to how many bytes.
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


class Squeeze(Record):
    """A cut for one call alone, which leaves the transcript as it is."""

    cut: Cut
    summary: str

    def apply(self, messages: Sequence[Message]) -> list[Message]:
        return self.cut.apply(messages, self.summary)


def marks(messages: Sequence[Message], window: int, preamble: int) -> tuple[int, int]:
    """The size of messages at which to compact, and the size to bring them down to. All are bytes.

    What cannot be cut pushes both up, so that there are always some turns between two compactions.
    """
    fixed = preamble + size_of(messages[n] for n in _tasks(messages))
    left = max(window - fixed, 0)
    due = max(window * _COMPACT_AT, fixed + left * _CROWDED_AT)
    goal = max(window * _COMPACT_TO, fixed + left * _CROWDED_TO)
    return int(due) - preamble, int(goal) - preamble


def summary_room(messages: Sequence[Message], goal: int) -> int:
    free = goal - size_of(messages[n] for n in _tasks(messages))
    return max(int(free * _SUMMARY), _SHORTEST_SUMMARY)


def plan_cut(messages: Sequence[Message], goal: int, frame: int = _NOTE) -> Cut:
    """The least loss that brings the messages down to about `goal` bytes. `frame` comes with a summary."""
    tasks = _tasks(messages)
    free = max(goal - size_of(messages[n] for n in tasks), 0)
    sizes = [0 if n in tasks else size_of([message]) for n, message in enumerate(messages)]
    recent, whole = _first_recent(messages, sizes, free), sizes.copy()
    thin = _thin_old(messages, sizes, recent, free)
    if sum(sizes) <= free:
        return Cut(thin=thin)

    keep = _words_to_keep(messages, sizes, recent, int(free * _PEOPLE))
    old, kept = sum(sizes[:recent]), sum(sizes[n] for n in keep)
    summary = summary_room(messages, goal) + frame
    summarise = old - kept > summary * 1.5
    last = _thin_recent(messages, sizes, recent, free, used=kept + summary if summarise else old)
    if not summarise:
        return Cut(thin=last | thin)
    before = _earliest_turn(messages, whole, free - kept - summary, recent)
    replaced = {n: limit for n, limit in thin.items() if n >= before and not limit}
    return Cut(thin=last | replaced, before=before, keep=tuple(n for n in keep if n < before))


def render(messages: Sequence[Message], limit: int) -> str:
    """The messages as text for a summariser, in at most `limit` bytes. An earlier summary is cut last."""
    parts = [part for message in messages for part in _parts(message)]
    sizes = {n: len(text.encode()) for n, (_, text) in enumerate(parts)}
    earlier = {n: sizes.pop(n) for n, (who, _) in enumerate(parts) if who == _EARLIER}
    labels = sum(len(who) + 3 for who, _ in parts)
    cuts = _share(earlier, limit // 2) | _share(
        sizes, limit - labels - min(sum(earlier.values()), limit // 2)
    )
    lines = [f"{who}: {shorten(text, cuts[n]) if n in cuts else text}" for n, (who, text) in enumerate(parts)]
    # When there are too many even so, whole lines go, the oldest first but for the task and the summary.
    chosen, room = set[int](), limit
    for n in dict.fromkeys([*earlier, 0, *reversed(range(len(lines)))]):
        if (size := len(lines[n].encode()) + 1) <= room:
            chosen.add(n)
            room -= size
    return "\n".join(lines[n] for n in sorted(chosen))


def _parts(message: Message) -> list[tuple[str, str]]:
    if isinstance(message, AssistantMessage):
        said = [("Agent", message.text)] if message.text else []
        return [*said, *((f"Agent calls {call.name}", call.arguments) for call in message.calls)]
    if isinstance(message, ResultMessage):
        return [("Result", message.text)]
    return [({"summary": _EARLIER, "runtime": "Runtime"}.get(message.origin, "User"), message.text)]


def _tasks(messages: Sequence[Message]) -> set[int]:
    """The first task and the latest, which stay word for word."""
    said = (n for n, each in enumerate(messages) if isinstance(each, UserMessage) and each.origin == "task")
    return {0, max(said, default=0)}


def _first_recent(messages: Sequence[Message], sizes: list[int], free: int) -> int:
    """Where the turns that stay begin. The last one stays unless it is too large with no results at all."""
    turns = [n for n, message in enumerate(messages) if isinstance(message, AssistantMessage)]
    if not turns:
        return 1 + any(isinstance(each, UserMessage) and each.origin == "summary" for each in messages)
    last = turns[-1]
    end = last + 1 + sum(isinstance(message, ResultMessage) for message in messages[last:])
    if sizes[last] + sum(min(size, _THIN + _NOTE) for size in sizes[last + 1 : end]) > max(free, 8 * _THIN):
        return end
    return _earliest_turn(messages, sizes, free * _RECENT, last)


def _earliest_turn(messages: Sequence[Message], sizes: list[int], room: float, latest: int) -> int:
    """The first turn from which the rest fits in the room."""
    after = [*accumulate(reversed(sizes))][::-1]
    fitting = (n for n in range(latest) if after[n] <= room and isinstance(messages[n], AssistantMessage))
    return next(fitting, latest)


def _thin_old(messages: Sequence[Message], sizes: list[int], recent: int, free: int) -> dict[int, int]:
    """Drop the results that a later read replaced, then thin the oldest until all fit. It updates `sizes`."""
    results = [(n, message) for n, message in enumerate(messages) if isinstance(message, ResultMessage)]
    latest = {message.read: n for n, message in results if message.read}
    limits = {n: 0 for n, message in results if message.read and latest[message.read] != n}
    limits |= {n: _THIN for n, _ in results if n < recent and n not in limits}
    thin, size = dict[int, int](), sum(sizes)
    for n, limit in limits.items():
        if size > free and sizes[n] > 2 * (_THIN + _NOTE):
            thin[n], smaller = limit, size_of([_thinned(messages[n], limit)])
            size, sizes[n] = size - sizes[n] + smaller, smaller
    return thin


def _thin_recent(
    messages: Sequence[Message], sizes: list[int], recent: int, free: int, used: int
) -> dict[int, int]:
    """Fit the recent results into the room left. What people said is cut only when it cannot be sent."""
    results, words = (
        {n: sizes[n] for n in range(recent, len(messages)) if isinstance(messages[n], kind)}
        for kind in (ResultMessage, UserMessage)
    )
    cut = _share(words, free // 2) if sum(words.values()) > free * _UNHEARD else {}
    used += sum(
        cut[n] + _NOTE if n in cut else sizes[n] for n in range(recent, len(sizes)) if n not in results
    )
    return cut | _share(results, max(free - used, int(free * _SUMMARY)))


def _words_to_keep(messages: Sequence[Message], sizes: list[int], before: int, room: int) -> tuple[int, ...]:
    """The tasks, and as much else from people as fits, newest first."""
    keep = {n for n in _tasks(messages) if n < before}
    for n in reversed(range(before)):
        said = messages[n]
        if isinstance(said, UserMessage) and said.origin in ("task", "person") and sizes[n] <= room:
            keep.add(n)
            room -= sizes[n]
    return tuple(sorted(keep))


def _share(sizes: dict[int, int], room: int) -> dict[int, int]:
    """One limit for the largest items, so that all fit in the room together."""
    left = len(sizes)
    for size in sorted(sizes.values()):
        if size * left > room:
            limit = max(room // left - _NOTE, _THIN // 2)
            return {n: limit for n, each in sizes.items() if each > limit + _NOTE}
        room, left = room - size, left - 1
    return {}


def _thinned(message: Message, limit: int) -> Message:
    if isinstance(message, ResultMessage):
        text = excerpt(message.text, limit, message.source)
    else:
        text = shorten(message.text, limit)
    if not isinstance(message, AssistantMessage) and message.documents:
        text += "\n[Its documents are left out here, to save room.]"
    # A copy would carry the provider's cached encoding of the longer text.
    fields = {name: getattr(message, name) for name in type(message).model_fields}
    return type(message)(**{**fields, "text": text, "images": (), "documents": ()})
