"""Figures, their targets, and the table that shows them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Figure:
    measure: str
    value: str
    target: str = ""
    holds: bool | None = None


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:.0f} ms"


def listed(counts: Counter[str]) -> str:
    parts = ", ".join(f"{name} {count}" for name, count in counts.items() if count)
    return f"{counts.total()} ({parts})" if parts else "0"


def under(measure: str, seconds: float, limit: float) -> Figure:
    return Figure(
        measure,
        duration(seconds),
        f"under {limit:g} s" if limit >= 1 else f"under {duration(limit)}",
        seconds < limit,
    )


def rows(case: str, figures: Iterable[Figure]) -> str:
    verdicts = {True: "yes", False: "**no**", None: ""}
    return "\n".join(
        f"| {case} | {f.measure} | {f.value} | {f.target} | {verdicts[f.holds]} |" for f in figures
    )


HEADER = "| Case | Measure | Figure | Target | Holds |\n|---|---|---|---|---|"
