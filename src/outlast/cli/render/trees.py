"""A run's segments, and the tree of its sub-agents."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from outlast.core.log import entries as e
from outlast.presentation import count, spend
from outlast.store import RunInfo

from ..terminal import Line
from .figures import moment
from .results import figures_of, state_of, title_of


def tree_lines(top: RunInfo, members: Sequence[RunInfo], results: Mapping[str, e.Ended]) -> list[Line]:
    """`top` and those of the `members` that are below it, or nothing if none is."""
    children: dict[str | None, list[RunInfo]] = defaultdict(list)
    for info in sorted(members, key=lambda info: (info.started_at, info.run_id)):
        children[info.parent_id].append(info)

    def draw(info: RunInfo, branch: str, indent: str) -> Iterator[Line]:
        state = state_of(info, results.get(info.run_id))
        yield [(branch, "dim"), (info.agent, "bold"), f"  {info.run_id}  ", state, f", {figures_of(info)}"]
        for child in (below := children[info.run_id]):
            own, rest = ("└─ ", "   ") if child is below[-1] else ("├─ ", "│  ")
            yield from draw(child, indent + own, indent + rest)

    return [[("Sub-agents", "bold")], *draw(top, "", ""), []] if children[top.run_id] else []


def segment_lines(entries: Sequence[e.Entry]) -> list[Line]:
    """How each segment ended, unless the outcome says it all. The figures are totals until then."""
    endings = [entry for entry in entries if isinstance(entry, e.Ended)]
    if not endings or sum(isinstance(entry, e.Started) for entry in entries) < 2:
        return []
    lines: list[Line] = [[("Segments", "bold")]]
    copied = max((entry.seq for entry in entries if isinstance(entry, e.Forked)), default=0)
    for ended in endings:
        total = ended.summary
        used = spend(total.tokens, total.cost_usd, complete=total.usage_complete)
        figures = f" at {moment(ended.at)}, after {count(total.turns, 'turn')}, {used}"
        figures += " (copied from its source)" * (ended.seq < copied)
        lines.append([f"{ended.segment:>3}  ", title_of(ended.result), figures])
    return [*lines, []]
