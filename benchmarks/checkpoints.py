"""What checkpoints add to a turn that changes one file in a git repository.

python benchmarks/checkpoints.py [FILES]
"""

import asyncio
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import outlast
from outlast import Agent, Budget, Policy, tool
from outlast.embedded import DevServer
from outlast.testing import ScriptedModel, call

TURNS = 40


def make_repository(root: Path, files: int) -> None:
    for n in range(files):
        (folder := root / f"package{n // 400}" / f"module{n // 20}").mkdir(parents=True, exist_ok=True)
        (folder / f"file{n}.py").write_text(f"value = {n}\n" * 150)
    (root / ".gitignore").write_text("*.log\nbuild/\n")
    for command in ("init", "add"):
        subprocess.run(["git", command, "."], cwd=root, check=True, capture_output=True)


async def measure(root: Path, *, recorded: bool) -> tuple[float, list[float], list[float]]:
    """The seconds until the first call, from each call to the next, and from each dispatch to its result."""
    times: list[float] = []

    @tool(repeatable=True)
    async def edit(n: int) -> str:
        """Change a file."""
        times.append(time.perf_counter())
        (root / "package0/module0/file0.py").write_text(f"value = {times[-1]}\n")
        return f"Edit {n} is made."

    agent = Agent(
        "editor",
        model=ScriptedModel(*(call("edit", n=n) for n in range(TURNS + 1)), "Done."),
        tools=[edit],
        policy=Policy(allow=["tool:edit"]),
        budget=Budget(turns=TURNS + 2),
        workspace=root if recorded else None,
    )
    async with outlast.local(agent) as runs:
        began = time.perf_counter()
        result = await (run := await runs.start(agent, "Edit.")).result()
        calls = [each.duration_seconds or 0 for each in await run.tool_calls()]
    assert result.ok, result.outcome
    return times[0] - began, [b - a for a, b in pairwise(times)], calls


async def main(files: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OUTLAST_HOME"] = f"{folder}/home"
        await asyncio.to_thread(make_repository, root := Path(folder, "repository"), files)
        try:
            for name, recorded in (("No workspace", False), ("First run", True), ("Second run", True)):
                first, *spans = await measure(root, recorded=recorded)
                turn, tool_call = (statistics.median(each) * 1000 for each in spans)
                print(f"{name}: {first:.2f} s to start, {turn:.0f} ms a turn, {tool_call:.0f} ms a call")
        finally:
            DevServer(Path(folder, "home/temporal")).kill()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 20_000))
