"""The demo, step by step."""

import asyncio
import itertools
import secrets
import signal
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

from outlast.client import Run, Runs
from outlast.core import entries as e
from outlast.embedded import temporal_client
from outlast.store import Store

from ..asking import Answer, Prompt, at_terminal
from ..attend import Attendant
from ..exits import Exit
from ..feed import Feed
from ..render.entries import trail
from ..render.figures import count
from ..render.requests import request_lines
from ..render.results import result_lines
from ..running import on_interrupt
from ..terminal import out, quoted
from .agent import FILE, PROGRAM, TASK, repairer
from .workers import DemoWorker

_STEPS = itertools.count(1)


async def tell(model: str | None, by: str) -> Exit:
    interrupted, main = asyncio.Event(), asyncio.current_task()
    assert main
    # Even a second interrupt unwinds, because a worker and a server must be stopped.
    on_interrupt(interrupted.set, lambda: main.get_loop().call_soon_threadsafe(main.cancel), signal.SIGHUP)
    store = Store()
    await store.id()
    with tempfile.TemporaryDirectory(prefix="outlast-demo-") as scratch:
        workspace = Path(scratch, "project")
        workspace.mkdir()
        agent = repairer(str(workspace), model)
        _introduce(workspace, model)
        async with temporal_client() as client:
            queue, address = f"outlast-demo-{secrets.token_hex(8)}", client.service_client.config.target_host
            worker = DemoWorker(Path(scratch), workspace=workspace, model=model, queue=queue, address=address)
            try:
                _say(f"Temporal is at {address}. A worker is serving, as process {await worker.start()}.")
                runs = Runs(client, store=store, task_queue=queue, via="cli")
                run = await runs.start(agent, TASK, id=f"demo-{secrets.token_hex(4)}")
                guide = _Guide(run, runs, worker, by=by if at_terminal() else "demo", interrupted=interrupted)
                result = await guide.attend()
            finally:
                await worker.kill()
        _step("The outcome")
        out.lines(result_lines(result, await store.summary(run.id)))
        _conclude(workspace, model, await store.entries(run.id), killed=guide.killed)
    out.line()
    _say("The record outlasts the demo. Read all of it, or start a run of your own:")
    out.lines(
        [[f"    outlast show {run.id}"], ['    outlast run "Describe this folder" --model PROVIDER:NAME']]
    )
    return Exit.of(result)


class _Guide(Attendant):
    """Kills and replaces the worker at the run's first request."""

    def __init__(
        self, run: Run, runs: Runs, worker: DemoWorker, *, by: str, interrupted: asyncio.Event
    ) -> None:
        super().__init__(run, Feed(text=out, notes=out), by=by, interrupted=interrupted)
        self._handle, self._worker = runs.client.get_workflow_handle(run.id), worker
        self._replacing: asyncio.Task[None] | None = None
        self.killed = False

    async def answer(self, prompt: Prompt) -> Answer | None:
        request = prompt.request
        if self._replacing is None:
            self._replacing = asyncio.create_task(self._replace_worker())
        # A decision from elsewhere cancels this method, and must not leave the run with no worker.
        await asyncio.shield(self._replacing)
        if at_terminal():
            return await super().answer(prompt)
        out.lines([[], *request_lines(request), []])
        _say("There is no terminal to ask at, so the demo sends the approval signal itself.")
        await self._handle.signal(
            "decide", {"request_id": request.request_id, "decision": "approve", "by": self.by}
        )
        # The decision's entry cancels this wait.
        return await asyncio.Future[Answer]()

    async def _replace_worker(self) -> None:
        # The store has a request a moment before Temporal does.
        while (await self._handle.query("status"))["state"] == "working":  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        _step("The run waits for approval, and its worker is killed")
        _say(f"Sent SIGKILL to process {await self._worker.kill()}. No worker is left.")
        self.killed = True
        _say(f"A new worker is serving, as process {await self._worker.start()}.")
        _step("The run carries on where it was")


def _introduce(workspace: Path, model: str | None) -> None:
    out.line(("Outlast demo", "bold"))
    if model is None:
        _say("The model is scripted, so no API key is needed; --model takes a real one.")
        _say("The server, the workers, the tools and the crash are real.")
    _step("A program with a bug, in a scratch folder")
    (workspace / FILE).write_text(PROGRAM)
    out.lines(quoted(PROGRAM))
    _say(f"It should print 4.0, and prints {_output(workspace)}.")
    _step("An agent sets to work")


def _conclude(workspace: Path, model: str | None, entries: list[e.Entry], *, killed: bool) -> None:
    if model is None:
        _say(f"{FILE} now prints {_output(workspace)}.")
    else:
        _say(f"The demo does not run code that a real model wrote. This is {FILE} now:")
        out.lines(quoted((workspace / FILE).read_text(errors="replace")))
    if killed:
        steps = [entry.step for entry in entries if isinstance(entry, e.Asked | e.Dispatched)]
        repeated = len(steps) - len(set(steps))
        _say(f"Across two workers: {count(len(steps), 'model and tool call')}, {repeated} repeated.")
    else:
        _say("The run never waited for approval, so no worker was killed.")
    _step("The audit trail")
    out.lines(trail(entries, brief=True, width=out.width))


def _output(workspace: Path) -> str:
    ran = subprocess.run(
        [sys.executable, "-I", "-S", FILE], cwd=workspace, capture_output=True, text=True, check=False
    )
    return ran.stdout.strip()


def _step(title: str) -> None:
    out.lines([[], [(f"{next(_STEPS)}. {title}", "bold blue")]])


def _say(text: str) -> None:
    out.lines([line] for line in textwrap.wrap(text, min(out.width or 100, 100)))
