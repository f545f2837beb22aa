"""The raw figures, as `--json` saves them."""

from collections.abc import Callable
from statistics import median
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

Server = Literal["tuned", "stock", "none"]


class Case(NamedTuple):
    """So many runs at once. Each makes one tool call a turn, then one more model request for its answer."""

    runs: int
    turns: int

    def __str__(self) -> str:
        return f"{self.runs}x{self.turns}"


MANY, SHORT, LONG = Case(40, 12), Case(1, 24), Case(1, 100)
# Memory is compared at this size.
FIFTY = Case(50, 10)


class Sample(BaseModel, frozen=True):
    """One repeat of one case. History is that of one run; the other sizes are of all its runs."""

    contender: str
    server: Server
    case: Case
    seconds: float
    cpu_seconds: float
    peak_rss: int
    prompt_bytes: int
    history_bytes: int | None
    store_bytes: int | None

    @property
    def turns(self) -> int:
        return self.case.runs * self.case.turns

    @property
    def key(self) -> tuple[str, Server, Case]:
        return self.contender, self.server, self.case


class Figures(BaseModel):
    machine: str
    versions: dict[str, list[str]] = Field(default_factory=dict)
    samples: list[Sample] = Field(default_factory=list)

    def median(self, key: tuple[str, Server, Case], read: Callable[[Sample], float | None]) -> float | None:
        values = [value for each in self.samples if each.key == key and (value := read(each)) is not None]
        return median(values) if values else None

    def updated_by(self, newer: "Figures") -> "Figures":
        measured = {sample.key for sample in newer.samples}
        return Figures(
            machine=newer.machine,
            versions=self.versions | newer.versions,
            samples=[sample for sample in self.samples if sample.key not in measured] + newer.samples,
        )
