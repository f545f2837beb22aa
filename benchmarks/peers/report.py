"""The figures as Markdown: medians for each server, then Outlast against its targets."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from .contenders import CONTENDERS
from .figures import LONG, MANY, SHORT, Case, Figures, Sample, Server


@dataclass(frozen=True)
class Measure:
    title: str
    read: Callable[[Sample], float | None]
    more_is_better: bool = False

    def of(self, case: Case) -> str:
        return f"{self.title}, {case.runs} run{'s' * (case.runs > 1)} of {case.turns}"


_TIME = Measure("Time a turn (ms)", lambda s: s.seconds / s.turns * 1e3)
_RATE = Measure("Turns a second", lambda s: s.turns / s.seconds, more_is_better=True)
_CPU = Measure("Worker CPU a turn (ms)", lambda s: s.cpu_seconds / s.turns * 1e3)
_MEMORY = Measure("Peak worker memory (MiB)", lambda s: s.peak_rss / 2**20)
_HISTORY = Measure("History (KiB)", lambda s: s.history_bytes and s.history_bytes / 2**10)
_STORE = Measure("Storage outside Temporal (KiB)", lambda s: s.store_bytes and s.store_bytes / 2**10)
_PROMPTS = Measure("Sent to the model (KiB)", lambda s: s.prompt_bytes / 2**10)

# How many times better than the better Temporal peer, on the tuned server: (quick tool, ordinary tool).
_OUTLASTS = ("outlast-quick", "outlast")
_TARGETS = (
    (_TIME, SHORT, (2, 1.5)),
    (_TIME, LONG, (3, 3)),
    (_RATE, MANY, (2, 1.5)),
    (_CPU, MANY, (2, 2)),
    (_MEMORY, MANY, (2, 2)),
    (_HISTORY, SHORT, (20, 20)),
    (_HISTORY, LONG, (100, 100)),
)


def report(figures: Figures) -> str:
    servers: tuple[Server, ...] = ("tuned", "stock")
    parts = [_medians(figures, server) for server in servers]
    parts += [_ratios(figures, server) for server in servers]
    repeats = sorted(set(Counter(sample.key for sample in figures.samples).values()))
    facts = [f"Repeats behind each median: {', '.join(map(str, repeats))}", f"Machine: {figures.machine}"]
    facts += [f"{CONTENDERS[name].title}: `{' '.join(pins)}`" for name, pins in figures.versions.items()]
    parts.append("## Set-up\n\n" + "\n".join(f"- {fact}" for fact in facts))
    return "\n\n".join(filter(None, parts))


def _medians(figures: Figures, server: Server) -> str:
    # A contender that needs no server stands beside the others in the first table.
    shown = ("tuned", "none") if server == "tuned" else (server,)
    samples = [sample for sample in figures.samples if sample.server in shown]
    servers = {sample.contender: sample.server for sample in samples}
    names = [name for name in CONTENDERS if name in servers]
    rows = [
        [measure.of(case), *(_number(figures.median((n, servers[n], case), measure.read)) for n in names)]
        for case in sorted({sample.case for sample in samples})
        for measure in ((_TIME, _HISTORY, _STORE, _PROMPTS) if case.runs == 1 else (_RATE, _CPU, _MEMORY))
    ]
    return _table(f"The {server} server", ["Measure", *(CONTENDERS[name].title for name in names)], rows)


def _ratios(figures: Figures, server: Server) -> str:
    head = [
        "Measure",
        "Contender",
        "Its figure",
        "Better peer",
        "Its figure",
        "Times better",
        "Target",
        "Holds",
    ]
    # Only the tuned server has targets.
    width = len(head) if server == "tuned" else -2
    rows = [row[:width] for row in _comparisons(figures, server)]
    return _table(f"Against the better Temporal peer, on the {server} server", head[:width], rows)


def _comparisons(figures: Figures, server: Server) -> Iterator[list[str]]:
    for measure, case, targets in _TARGETS:
        peers = [
            (value, peer.title)
            for peer in CONTENDERS.values()
            if peer.kind == "temporal" and (value := figures.median((peer.name, server, case), measure.read))
        ]
        for name, target in zip(_OUTLASTS, targets, strict=True):
            if peers and (ours := figures.median((name, server, case), measure.read)):
                theirs, peer_title = max(peers) if measure.more_is_better else min(peers)
                ratio = ours / theirs if measure.more_is_better else theirs / ours
                yield [
                    *(measure.of(case), CONTENDERS[name].title, _number(ours), peer_title, _number(theirs)),
                    *(f"{ratio:.2f}x", f"{target}x", "yes" if ratio >= target else "**no**"),
                ]


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{1 if value < 100 else 0}f}"


def _table(title: str, head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = (f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
    return f"## {title}\n\n" + "\n".join(lines) if rows else ""
