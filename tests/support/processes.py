"""Real processes: workers to kill, and the command line."""

import asyncio
import inspect
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

COMMAND = (sys.executable, "-m", "outlast")


def environment(changes):
    """This process's variables with `changes` applied. A value of None removes one."""
    return {
        name: str(value) for name, value in {**os.environ, **(changes or {})}.items() if value is not None
    }


class WorkerProcess:
    """`outlast worker FILE`, started at once. It is killed when its `with` block or its test ends."""

    _started: ClassVar[list["WorkerProcess"]] = []

    def __init__(self, file, task_queue, *options, env=None, log=None, cwd=None):
        if log is None:
            descriptor, log = tempfile.mkstemp(".log", "worker-", Path(file).parent)
            os.close(descriptor)
        self.log = Path(log)
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                [*COMMAND, "worker", str(file), "--task-queue", task_queue, *options],
                env=environment({"PYTHONUNBUFFERED": "1", **(env or {})}),
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.pid = self.process.pid
        self._started.append(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    @property
    def alive(self):
        return self.process.poll() is None

    def kill(self):
        """SIGKILL the worker and its process group, and wait until it is gone."""
        if self.alive:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()

    def terminate(self, timeout=60):
        """SIGTERM the worker, wait while it drains, and return its exit status."""
        self.process.terminate()
        return self.process.wait(timeout)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    @classmethod
    def kill_all(cls):
        """Kill the workers that this process started. Pytest shows their logs if the test failed."""
        while cls._started:
            worker = cls._started.pop()
            worker.kill()
            print(f"--- worker {worker.pid} ---\n{worker.output[-8000:]}")


def outlast(*args, env=None, cwd=None, input="", timeout=100):
    """Run the command line with no terminal. It blocks: beside a worker, use `asyncio.to_thread`."""
    return subprocess.run(
        [*COMMAND, *map(str, args)],
        env=environment(env),
        cwd=cwd,
        input=input,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )


async def eventually(fn, timeout=30):
    """Call `fn`, sync or async, until it gives a true value, and return that value."""
    deadline = time.monotonic() + timeout
    while True:
        value = fn()
        if inspect.isawaitable(value):
            value = await value
        if value:
            return value
        assert time.monotonic() < deadline, f"{fn} still gave {value!r} after {timeout} s"
        await asyncio.sleep(0.02)
