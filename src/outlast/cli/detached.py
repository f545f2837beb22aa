"""Starting and stopping the workers that serve one run each in the background."""

import asyncio
import os
import shlex
import signal
import subprocess
import sys
import threading
from contextlib import suppress

from outlast.base.errors import OutlastError
from outlast.client import Run

from .agents.saved_options import PrivateQueue, how_to_resume
from .terminal import err

_POLL_SECONDS = 0.05
_LEAVING_SECONDS = 30


async def start_worker(queue: PrivateQueue, run: Run, *, after: int) -> None:
    """Return once the worker serves the run, and the run's record has passed the entry `after`."""
    with queue.new_log() as log:
        # In a session of its own, no signal from the terminal reaches it. With -P, no file in the
        # current folder can pass for a module.
        process = subprocess.Popen(  # noqa: ASYNC220
            [sys.executable, "-P", "-m", "outlast", "serve-run", "--", queue.name, run.id],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    threading.Thread(target=process.wait, name="outlast-reaper", daemon=True).start()
    while process.returncode is None and not (queue.detached_worker() and (await run.info()).seq > after):  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
    if process.returncode:
        raise worker_gone(queue, run.id)
    err.line((f"It goes on in the background. `outlast attach {shlex.quote(run.id)}` follows it.", "dim"))


async def let_worker_leave(queue: PrivateQueue) -> None:
    """The worker of a run that has just ended takes a moment to stop."""
    with suppress(TimeoutError):
        async with asyncio.timeout(_LEAVING_SECONDS):
            while queue.detached_worker():  # noqa: ASYNC110
                await asyncio.sleep(_POLL_SECONDS)


def worker_gone(queue: PrivateQueue, run_id: str) -> OutlastError:
    said = queue.log.read_text(errors="replace").strip()[-600:] if queue.log.exists() else ""
    return OutlastError(how_to_resume(run_id) + (f" Its log ends: {said}" if said else ""))


async def stop_workers(address: str) -> list[str]:
    """Drain those that use the Temporal server at this address, and return the ids of their runs."""
    found = {queue: queue.detached_worker() for queue in PrivateQueue.all()}
    workers = {queue: worker for queue, worker in found.items() if worker and worker.address == address}
    for worker in workers.values():
        err.line(f"Stopping the worker of run {worker.run_id}. A call in flight gets time to finish.")
        with suppress(ProcessLookupError):
            os.kill(worker.pid, signal.SIGTERM)
    while any(queue.detached_worker() == worker for queue, worker in workers.items()):  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
    return [worker.run_id for worker in workers.values()]
