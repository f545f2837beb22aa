"""A fleet's health: one block for each group, in 80 columns."""

from collections.abc import Iterable, Iterator, Mapping
from textwrap import wrap

from rich.cells import cell_len, chop_cells

from outlast.presentation import count, duration, money
from outlast.store import Health, HealthQuery

from ..terminal import Line, visible

_WIDTH, _LABEL = 80, 26
_PERIODS = {
    "hour": "%Y-%m-%d %H:00 UTC",
    "day": "%Y-%m-%d UTC",
    "week": "week of %Y-%m-%d UTC",
    "month": "%Y-%m UTC",
}


def health_lines(groups: Iterable[Health], wanted: HealthQuery) -> Iterator[Line]:
    for index, group in enumerate(groups):
        if index:
            yield []
        for piece in chop_cells(visible(_title(group, wanted)), _WIDTH):
            yield [(piece, "bold")]
        for why, runs in group.stalled.items():
            for piece in wrap(f"Stalled now, {count(runs, 'run')}: {visible(why)}", _WIDTH - 2):
                yield [(f"  {piece}", "yellow")]
        for label, items in _figures(group).items() if group.segments else ():
            for row, text in enumerate(_fill(items)):
                yield [(f"  {'' if row else label}".ljust(_LABEL), "dim"), text]


def _title(group: Health, wanted: HealthQuery) -> str:
    names = [getattr(group, name) or f"no {name}" for name in wanted.by]
    if wanted.period and group.period:
        names.insert(0, group.period.strftime(_PERIODS[wanted.period]))
    return f"{', '.join(names) or 'In all'}: {count(group.runs, 'run')}"


def _figures(group: Health) -> dict[str, list[str]]:
    resumed = group.segments > group.runs
    paid = count(group.segments, "segment") if resumed else count(group.runs - group.unpriced, "priced run")
    cost = ["-" if group.cost_usd is None else f"{money(group.cost_usd)} for {paid}"]
    return {
        "Outcomes": _counted(group.outcomes) or ["none: these runs were resumed"],
        "Verified": _rate(group.verified, group.checked, "checked run"),
        "Ended on a failed call": _rate(group.ended_on_failed_call, group.completed, "finished run"),
        "Tool errors": _rate(group.tool_errors, group.tools_called, "call"),
        "Guards fired": _counted(group.guards) or ["none"],
        "Cost": cost,
        "Unpriced": [count(group.unpriced, "run")],
        "Waiting for people": [duration(group.waited_seconds)],
    }


def _rate(part: int, whole: int, noun: str) -> list[str]:
    return [f"{part / whole:.1%} ({part:,} of {count(whole, noun)})" if whole else "-"]


def _counted(counts: Mapping[str, int]) -> list[str]:
    return [f"{name.replace('_', ' ')} {number:,}" for name, number in counts.items() if number]


def _fill(items: list[str]) -> list[str]:
    """Rows that break between items, so that a name stays with its number."""
    rows = items[:1]
    for item in items[1:]:
        if cell_len(joined := f"{rows[-1]}, {item}") < _WIDTH - _LABEL:
            rows[-1] = joined
        else:
            rows[-1:] = [f"{rows[-1]},", item]
    return rows
