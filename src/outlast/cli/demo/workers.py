"""The demo's worker: `outlast worker` in a process of its own."""

import asyncio
import contextlib
import os
import sys
from pathlib import Path

from outlast.base.errors import OutlastError

from .agent import repairer
from .project import Checking


class DemoWorker:
    def __init__(
        self,
        folder: Path,
        *,
        workspace: Path,
        model: str | None,
        checking: Checking,
        queue: str,
        address: str,
    ) -> None:
        self._file, self._log = folder / "demo_agent.py", folder / "worker.log"
        arguments = (str(workspace), model, checking)
        self._file.write_text(
            f"from {repairer.__module__} import repairer\n\nagent = repairer{arguments!a}\n"
        )
        self._queue, self._address = queue, address
        self._process: asyncio.subprocess.Process | None = None

    async def start(self) -> int:
        """Start a worker, and return its process id once it serves."""
        with self._log.open("wb") as log:
            # -P keeps the current folder's modules out. Given an address, the worker keeps no server alive.
            self._process = process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "outlast", "worker", self._file, "--task-queue", self._queue),
                env={**os.environ, "TEMPORAL_ADDRESS": self._address},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
                start_new_session=True,
            )
        assert process.stdout
        if b"Serving" not in await process.stdout.readline():
            raise OutlastError(
                f"The demo's worker did not start: {self._log.read_text(errors='replace')[-600:]}"
            )
        return process.pid

    async def kill(self) -> int | None:
        """SIGKILL the worker, and return the process id that it had."""
        if (process := self._process) is None:
            return None
        with contextlib.suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        return process.pid
