"""The figures as Markdown: medians for each server, then Outlast against its targets."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from .contenders import CONTENDERS
from .figures import FIFTY, LONG, MANY, SHORT, Case, Figures, Sample, Server


@dataclass(frozen=True)
class Measure:
    title: str
    read: Callable[[Sample], float | None]

    def of(self, case: Case) -> str:
        return f"{self.title}, {case.runs} run{'s' * (case.runs > 1)} of {case.turns}"


_TIME = Measure("Time a turn (ms)", lambda s: s.seconds / s.turns * 1e3)
_CPU = Measure("Worker CPU a turn (ms)", lambda s: s.cpu_seconds / s.turns * 1e3)
_MEMORY = Measure("Peak worker memory (MiB)", lambda s: s.peak_rss / 2**20)
_HISTORY = Measure("History (KiB)", lambda s: s.history_bytes and s.history_bytes / 2**10)
_STORE = Measure("Storage outside Temporal (KiB)", lambda s: s.store_bytes and s.store_bytes / 2**10)
_PROMPTS = Measure("Sent to the model (KiB)", lambda s: s.prompt_bytes / 2**10)

_PEERS = tuple(each.name for each in CONTENDERS.values() if each.kind == "temporal")
# How many times better Outlast is to be than the best of these contenders.
_TARGETS: tuple[tuple[Server, Measure, Case, Sequence[str], float], ...] = (
    ("tuned", _TIME, SHORT, _PEERS, 3),
    ("tuned", _TIME, MANY, _PEERS, 2.5),
    ("tuned", _TIME, LONG, ("pydantic-ai", "openai-agents"), 5.5),
    ("tuned", _TIME, LONG, ("pydantic-ai-shared",), 4),
    ("stock", _TIME, SHORT, _PEERS, 2),
    ("tuned", _CPU, MANY, _PEERS, 2),
    ("tuned", _MEMORY, FIFTY, ("langgraph",), 1),
    ("tuned", _HISTORY, SHORT, _PEERS, 20),
    ("tuned", _HISTORY, LONG, _PEERS, 100),
)


def report(figures: Figures) -> str:
    servers: tuple[Server, ...] = ("tuned", "stock")
    parts = [_medians(figures, server) for server in servers]
    head = ["Measure", "Server", "Outlast", "Best peer", "Its figure", "Times better", "Target", "Holds"]
    parts.append(_table("Against the targets", head, list(_comparisons(figures))))
    repeats = sorted(set(Counter(sample.key for sample in figures.samples).values()))
    facts = [f"Samples behind each median: {', '.join(map(str, repeats))}", f"Machine: {figures.machine}"]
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
        for measure in ((_TIME, _HISTORY, _STORE, _PROMPTS) if case.runs == 1 else (_TIME, _CPU, _MEMORY))
    ]
    return _table(f"The {server} server", ["Measure", *(CONTENDERS[name].title for name in names)], rows)


def _comparisons(figures: Figures) -> Iterator[list[str]]:
    for server, measure, case, names, target in _TARGETS:
        peers = [
            (value, peer.title)
            for peer in map(CONTENDERS.__getitem__, names)
            if (value := figures.median((peer.name, peer.server(server), case), measure.read))
        ]
        if peers and (ours := figures.median(("outlast", server, case), measure.read)):
            theirs, title = min(peers)
            yield [
                *(measure.of(case), server, _number(ours), title, _number(theirs)),
                *(f"{theirs / ours:.2f}x", f"{target}x", "yes" if theirs / ours >= target else "**no**"),
            ]


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{1 if value < 100 else 0}f}"


def _table(title: str, head: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = (f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))
    return f"## {title}\n\n" + "\n".join(lines) if rows else ""
