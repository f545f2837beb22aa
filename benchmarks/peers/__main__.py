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
from .figures import FIFTY, LONG, MANY, SHORT, Case, Figures, Server
from .measure import warm_bench
from .report import report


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
    add("--repeats", type=_positive, default=5)
    add("--json", type=Path, metavar="FILE", help="save the raw figures after each repeat")
    add("--report", nargs="+", type=_saved, metavar="FILE", help="only print saved figures; later files win")
    options = parser.parse_args()
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"Cannot save to {options.json}. Name a file in a folder that exists.")
    return options


async def _measure(
    contender: Contender, server: Server, options: argparse.Namespace, figures: Figures
) -> None:
    cases = options.cases or ([SHORT] if server == "stock" else [MANY, FIFTY, SHORT, LONG])
    figures.versions[contender.name] = contender.versions()
    for case in cases:
        # A case would otherwise inherit the last one's memory, and the work that it left the server.
        async with warm_bench(contender, server) as bench:
            for _ in range(options.repeats):
                figures.samples.append(sample := await bench.measure(case))
                print(
                    f"{contender.name:<18} {server:<5} {case!s:>6} {sample.seconds:6.2f} s", file=sys.stderr
                )
                if options.json:
                    options.json.write_text(figures.model_dump_json(indent=1))


def main() -> int:
    options = _options()
    if options.report:
        print(report(reduce(Figures.updated_by, options.report)))
        return 0
    contenders = [CONTENDERS[name] for name in options.contenders]
    for contender in contenders:
        # This installs what is missing, before anything is timed.
        contender.command()
    rounds: dict[tuple[str, Server], Contender] = {
        (each.name, each.server(server)): each for server in options.servers for each in contenders
    }
    figures, status = Figures(machine=describe_machine()), 0
    for (name, server), contender in rounds.items():
        try:
            asyncio.run(_measure(contender, server, options, figures))
        except KeyboardInterrupt:
            status = 130
            break
        except Exception:
            print(f"{name} failed (server: {server}).\n{traceback.format_exc()}", file=sys.stderr)
            status = 1
    print(report(figures))
    return status


if __name__ == "__main__":
    sys.exit(main())
