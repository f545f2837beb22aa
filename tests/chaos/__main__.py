"""`make chaos`. The seed fixes the scripts and the draw of faults, but not how they fall among the steps."""

import argparse
import asyncio
import os
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from chaos.campaign import campaign
from chaos.faults import KINDS

parser = argparse.ArgumentParser(prog="make chaos", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--faults", type=int, default=500, help="at least this many")
parser.add_argument("--runs", type=int, default=20, help="at least this many ordinary runs")
parser.add_argument("--at-once", type=int, default=10, help="ordinary runs in flight")
parser.add_argument("--only", nargs="+", choices=KINDS, default=(), metavar="KIND", help="these faults alone")
parser.add_argument("--plant", choices=["rerun"], help="give the workers a bug, which the campaign must find")
options = parser.parse_args()

for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
    del os.environ[name]
os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull

folder = Path(tempfile.mkdtemp(prefix="outlast-chaos-"))
report = asyncio.run(campaign(folder, **vars(options), progress=partial(print, file=sys.stderr)))
for name in filter(report.inflicted.get, KINDS):
    print(f"{name}: {report.effective[name]} of {report.inflicted[name]}. {KINDS[name].__doc__}")
for name, value in report.figures.items():
    print(f"{name}: {value}")
if report.problems:
    sys.exit(
        "\n".join(
            [*report.problems, f"{len(report.problems)} problems. The logs and records are in {folder}."]
        )
    )
print("No problems.")
shutil.rmtree(folder)
