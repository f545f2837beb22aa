"""How soon the command line answers, and how soon it asks the model."""

import time
from statistics import median

from benchmarks.harness.processes import BenchmarkFailed

from .figures import Figure, under
from .rig import AGENTS, Shell, Sizes, fresh_shell, timed


async def measure(sizes: Sizes) -> list[Figure]:
    async with fresh_shell() as shell:
        try:
            helps = [await timed(shell.outlast("--help")) for _ in range(sizes.repeats)]
            first, *down = [await _first_request(shell) for _ in range(1 + min(sizes.repeats, 3))]
            # A worker leaves the embedded server up.
            async with shell.spawn("worker", str(AGENTS)) as worker:
                if not worker.stdout or not await worker.stdout.readuntil(b"Serving "):
                    raise BenchmarkFailed("The worker did not start the embedded server.")
            up = [await _first_request(shell) for _ in down]
        finally:
            await shell.outlast("down")
    return [
        under("`outlast --help`", median(helps), 0.3),
        under("`outlast run` to its first model request, empty data folder", first, 3),
        under("The same, embedded server down", median(down), 3),
        under("The same, embedded server up", median(up), 3),
    ]


async def _first_request(shell: Shell) -> float:
    (shell.home / "project").mkdir(exist_ok=True)
    script, start = shell.model.script(), time.time()
    await shell.outlast("run", script.task, "--model", "openai-chat:gpt-4o", "--workspace", "project")
    return script.arrivals[0] - start
