"""Each feature at a usual size and at ten times that. None should take over ten times as long."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from statistics import median

from benchmarks.harness.processes import BenchmarkFailed

from .figures import Figure, duration
from .model import Call, Reply, reading
from .rig import AGENTS, Rig, Sizes, finish, fresh_rig, timed

# Each feature's usual size, and what one run of it does.
_FEATURES = {
    "tools": (20, "tools, a run of 5 turns"),
    "calls": (5, "calls a turn, a run of 2 turns"),
    "rules": (50, "rules, a run of 5 file reads"),
    "seals": (500, "sealed files, a run of 1 file read"),
    "search": (2000, "files, a run of 1 search"),
}
_TURNS, _PATH_RULES = 100, 500

# Seconds through Python, and through the command line.
Times = tuple[float, float]


async def measure(sizes: Sizes) -> list[Figure]:
    def both(usual: int) -> tuple[int, int]:
        scaled = max(round(usual * sizes.features), 1)
        return scaled, scaled * 10

    wanted = {feature: both(usual) for feature, (usual, _) in _FEATURES.items()}
    repeats, figures = min(sizes.repeats, 3), []
    async with fresh_rig() as rig:
        names = {f"{name}-{size}": (name, size) for name, pair in wanted.items() for size in pair}
        for name, (feature, size) in names.items():
            _fill(rig.home / name, size if feature in ("seals", "search") else 5)
        guarded, files = [f"guarded-{rules}" for rules in (0, _PATH_RULES)], wanted["search"][0]
        for name in guarded:
            _fill(rig.home / name, files)
        async with rig.warm_worker(BENCH_AGENTS=" ".join([*names, *guarded])):
            for feature, pair in wanted.items():
                times = [await _run(rig, feature, size, repeats) for size in pair]
                figures += _compare(f"{pair[0]:,} and {pair[1]:,} {_FEATURES[feature][1]}", times)
            times = [await _run(rig, "guarded", rules, repeats) for rules in (0, _PATH_RULES)]
            what = f"A search of {files:,} files under no path rules and under {_PATH_RULES}"
            figures += _compare(what, times, "2x at most", 2)
            pair = both(_TURNS)
            records = [await _record(rig, turns, repeats) for turns in pair]
            for name, each in zip(("verify", "fork"), zip(*records, strict=True), strict=True):
                figures += _compare(f"`{name}` after {pair[0]:,} and {pair[1]:,} turns", each)
    return figures


def _fill(workspace: Path, files: int) -> None:
    for n in range(files):
        (folder := workspace / "src" / f"part{n // 50}").mkdir(parents=True, exist_ok=True)
        (folder / f"file{n}.py").write_text(f"value_{n} = 'a line of ordinary length'\n" * 100)


def _replies(feature: str, size: int) -> list[Reply]:
    reads: list[Call] = [("read_file", {"path": f"src/part0/file{n}.py"}) for n in range(5)]
    return {
        "tools": reading(5),
        "calls": [Reply([("page", {"n": turn * size + n}) for n in range(size)]) for turn in range(2)],
        "rules": [Reply([read]) for read in reads],
        "seals": [Reply(reads[:1])],
        "search": [Reply([("search_files", {"pattern": r"def \w+_missing"})])],
    }["search" if feature == "guarded" else feature]


async def _run(rig: Rig, feature: str, size: int, repeats: int) -> Times:
    name, replies = f"{feature}-{size}", _replies(feature, size)
    script, run_id = rig.model.script(*replies), f"run-{name}"
    python = await _median(lambda: rig.play(script, name), repeats)
    command = rig.outlast(
        "run", script.task, "--agent", f"{AGENTS}:{name}", "--id", run_id, BENCH_AGENTS=name
    )
    times = python, await timed(command)
    results = [entry for entry in await rig.runs.store.entries(run_id) if entry.kind == "result"]
    if [result.status for result in results] != ["ok" for reply in replies for _ in reply.calls]:
        raise BenchmarkFailed(f"Not every call of {name} succeeded: {results!r:.1000}")
    return times


async def _record(rig: Rig, turns: int, repeats: int) -> tuple[Times, Times]:
    """The times to verify a run, and to fork it and get the fork's answer."""
    run = await rig.play(rig.model.script(*reading(turns)))

    async def fork() -> None:
        await finish(await rig.runs.fork(run.id, "Go on."))

    verify = await _median(lambda: rig.runs.store.verify(run.id), repeats)
    return (
        (verify, await timed(rig.outlast("verify", run.id))),
        (await _median(fork, repeats), await timed(rig.outlast("fork", run.id, "Go on."))),
    )


async def _median(work: Callable[[], Awaitable[object]], repeats: int) -> float:
    return median([await timed(work()) for _ in range(repeats)])


def _compare(
    what: str, times: Sequence[Times], target: str = "about 10x at most (12x)", most: int = 12
) -> list[Figure]:
    return [
        Figure(
            f"{what}, {door}",
            f"{duration(usual)} and {duration(large)}: {large / usual:.1f}x",
            target,
            large <= usual * most,
        )
        for door, usual, large in zip(("Python", "command line"), *times, strict=True)
    ]
