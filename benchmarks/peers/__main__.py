"""Outlast beside its peers: the same run, model server and Temporal server. Prints Markdown tables."""

import argparse
import asyncio
import re
import sys
import traceback
from functools import reduce
from pathlib import Path

from benchmarks.harness.machine import describe_machine

from .contenders import CONTENDERS, Contender
from .figures import FIFTY, LONG, MANY, SHORT, Case, Figures, Sample, Server
from .measure import warm_bench
from .report import report

# A quick case is repeated in each round.
_MOST_SAMPLES, _ENOUGH_SECONDS = 5, 4


def _positive(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]*", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0.")
    return int(text)


def _case(text: str) -> Case:
    if text.count("x") != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a case. Write runs, x and turns, as in 50x10.")
    return Case(*map(_positive, text.split("x")))


def _saved(path: str) -> Figures:
    try:
        return Figures.model_validate_json(Path(path).read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{path} is not a file that --json saved: {error}") from error


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.peers", description=__doc__)
    add = parser.add_argument
    add("--contenders", nargs="+", choices=list(CONTENDERS), default=list(CONTENDERS), help="default: all")
    add("--servers", nargs="+", choices=["tuned", "stock"], default=["tuned", "stock"])
    add(
        "--cases",
        nargs="+",
        type=_case,
        metavar="RUNSxTURNS",
        help="default: 1x24, and 40x12 50x10 1x100 if tuned",
    )
    add("--rounds", type=_positive, default=3)
    add("--json", type=Path, metavar="FILE", help="save the raw figures as they come")
    add("--report", nargs="+", type=_saved, metavar="FILE", help="only print saved figures; later files win")
    options = parser.parse_args()
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"Cannot save to {options.json}. Name a file in a folder that exists.")
    return options


def _plan(options: argparse.Namespace) -> list[tuple[Contender, Server, Case]]:
    """The contenders take turns at each case, so that a slow minute on the machine falls on them all."""
    plan = {
        (name, CONTENDERS[name].server(server), case): None
        for server in options.servers
        for case in options.cases or ([SHORT] if server == "stock" else [SHORT, LONG, MANY, FIFTY])
        for name in options.contenders
        if options.cases or case != FIFTY or name in ("outlast", "langgraph")
    }
    return [(CONTENDERS[name], server, case) for name, server, case in plan] * options.rounds


async def _measure(contender: Contender, server: Server, case: Case) -> list[Sample]:
    """Each case gets its own processes, or it would inherit the last one's memory and unfinished work."""
    samples: list[Sample] = []
    async with warm_bench(contender, server) as bench:
        while len(samples) < _MOST_SAMPLES and sum(each.seconds for each in samples) < _ENOUGH_SECONDS:
            samples.append(sample := await bench.measure(case))
            print(f"{contender.name:<18} {server:<5} {case!s:>6} {sample.seconds:6.2f} s", file=sys.stderr)
    return samples


def main() -> int:
    options = _options()
    if options.report:
        print(report(reduce(Figures.updated_by, options.report)))
        return 0
    figures, status = Figures(machine=describe_machine()), 0
    for name in options.contenders:
        # This installs what is missing, before anything is timed.
        CONTENDERS[name].command()
        figures.versions[name] = CONTENDERS[name].versions()
    for contender, server, case in _plan(options):
        try:
            figures.samples += asyncio.run(_measure(contender, server, case))
            if options.json:
                options.json.write_text(figures.model_dump_json(indent=1))
        except KeyboardInterrupt:
            status = 130
            break
        except Exception:
            print(f"{contender.name} failed (server: {server}).\n{traceback.format_exc()}", file=sys.stderr)
            status = 1
    print(report(figures))
    return status


if __name__ == "__main__":
    sys.exit(main())
