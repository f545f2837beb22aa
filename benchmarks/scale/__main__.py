"""Outlast under load, at size and against the clock. Prints each figure beside its target, in Markdown."""

import argparse
import asyncio
import sys
import time
import traceback

from benchmarks.harness.machine import describe_machine

from . import actions, chat, distance, features, jobs, latency, pacing, recovery, startup, streams, waiting
from .figures import HEADER, rows
from .rig import Sizes

_CASES = {
    "streams": streams.measure,
    "waiting": waiting.measure,
    "latency": latency.measure,
    "chat": chat.measure,
    "distance": distance.measure,
    "recovery": recovery.measure,
    "pacing": pacing.measure,
    "actions": actions.measure,
    "startup": startup.measure,
    "features": features.measure,
    "jobs": jobs.measure,
}
# These mostly wait, so they run side by side, each on its own server.
_OVERLAPPED = ("recovery", "actions")
_CASE_SECONDS = 900


def _options() -> tuple[list[str], Sizes]:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.scale", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help=f"default: {' '.join(_CASES)}")
    add("--streams", type=int, default=500, metavar="RUNS", help="runs that stream at once (500)")
    add("--waiting", type=int, default=5000, metavar="RUNS", help="runs that wait for approval (5000)")
    add("--turns", type=int, default=500, help="turns of the run whose prompts are compared (500)")
    add("--repeats", type=int, default=7, help="samples for a median (7; at most 3 of a slow one)")
    add("--features", type=float, default=1, metavar="FACTOR", help="scales the features' sizes (1)")
    options = vars(parser.parse_args())
    cases = list(dict.fromkeys(options.pop("cases") or _CASES))
    if unknown := [case for case in cases if case not in _CASES]:
        parser.error(f"There is no case {unknown[0]!r}. Choose from {', '.join(_CASES)}.")
    for name, value in options.items():
        if not 0 < value < float("inf"):
            parser.error(f"--{name} must be a number above 0.")
    if options["waiting"] < 2:
        parser.error("--waiting must be at least 2, for an old run and a new one.")
    return cases, Sizes(**options)


async def _measure(case: str, sizes: Sizes) -> bool:
    start = time.monotonic()
    try:
        async with asyncio.timeout(_CASE_SECONDS):
            figures = await _CASES[case](sizes)
    except Exception:
        print(f"{case} failed.\n{traceback.format_exc()}", file=sys.stderr)
        return False
    print(rows(case, figures), flush=True)
    print(f"{case} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return True


async def main(cases: list[str], sizes: Sizes) -> int:
    print(f"{describe_machine()}\n\n{HEADER}", flush=True)
    measured = [await _measure(case, sizes) for case in cases if case not in _OVERLAPPED]
    measured += await asyncio.gather(*(_measure(case, sizes) for case in cases if case in _OVERLAPPED))
    return 0 if all(measured) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main(*_options())))
