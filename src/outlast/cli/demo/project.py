"""The demo's broken program, its test suite, and the check that runs it."""

import sys
from pathlib import Path
from typing import Literal

from outlast.checks import Command
from outlast.toolkit import Sandbox

FILE, TESTS = "average.py", "test_average.py"
PROGRAM = """\
def average(numbers):
    return sum(numbers) / (len(numbers) - 1)
"""
SUITE = """\
import unittest

from average import average


class AverageTest(unittest.TestCase):
    def test_three_numbers(self):
        self.assertEqual(average([2, 4, 6]), 4)
"""
TASK = f"Fix {FILE} so that {TESTS} passes."

Checking = Literal["sandboxed", "unconfined", "skipped"]


def create(workspace: Path) -> None:
    workspace.mkdir()
    (workspace / FILE).write_text(PROGRAM)
    (workspace / TESTS).write_text(SUITE)


def choose_checking(*, scripted: bool, attended: bool) -> Checking:
    """With no sandbox, only code that is ours, or that a person has read, may run."""
    if Sandbox().shortfall() is None:
        return "sandboxed"
    return "unconfined" if scripted or attended else "skipped"


def checks(checking: Checking) -> list[Command]:
    if checking == "skipped":
        return []
    # The Python that runs the demo may not be on PATH.
    python = Path(sys.executable).resolve()
    env = {"PATH": str(python.parent)}
    prefixes = {Path(sys.base_prefix), Path(sys.base_prefix).resolve(), python.parent.parent} - {Path("/")}
    confined = Sandbox(read=tuple(sorted(prefixes)), env=env)
    sandbox = confined if checking == "sandboxed" else Sandbox.external(env=env)
    # -P keeps a unittest.py in the workspace from standing in for the real one.
    return [Command(f"{python.name} -P -m unittest discover", seal="test*.py", timeout=60, sandbox=sandbox)]
