"""The demo, step by step."""

import asyncio
import itertools
import secrets
import signal
import tempfile
import textwrap
from pathlib import Path

from outlast.cli.actions.audits import receipt_for
from outlast.cli.execute import on_interrupt
from outlast.cli.live.feed import Feed
from outlast.cli.live.follow import Follower
from outlast.cli.live.keyboard import at_terminal
from outlast.cli.live.prompt import Answer, Prompt
from outlast.client import Run, Runs
from outlast.core.log import entries as e
from outlast.embedded import temporal_client
from outlast.presentation import count
from outlast.store import Store

from ..exits import Exit
from ..render.audits import receipt_lines, verification_lines
from ..render.entries import trail
from ..render.requests import request_lines
from ..render.results import result_lines
from ..terminal import out, quoted
from . import project
from .agent import repairer
from .project import FILE, PROGRAM, SUITE, TASK, TESTS, Checking
from .workers import DemoWorker

_STEPS = itertools.count(1)


async def run_demo(model: str | None, by: str) -> Exit:
    interrupted, main = asyncio.Event(), asyncio.current_task()
    assert main
    # Even a second interrupt unwinds, because a worker and a server must be stopped.
    on_interrupt(interrupted.set, lambda: main.get_loop().call_soon_threadsafe(main.cancel), signal.SIGHUP)
    store = Store()
    await store.id()
    with tempfile.TemporaryDirectory(prefix="outlast-demo-") as scratch:
        workspace = Path(scratch, "project")
        project.create(workspace)
        checking = project.choose_checking(scripted=model is None, attended=at_terminal())
        agent = repairer(str(workspace), model, checking)
        _introduce(model, checking)
        async with temporal_client() as client:
            queue, address = f"outlast-demo-{secrets.token_hex(8)}", client.service_client.config.target_host
            worker = DemoWorker(
                Path(scratch),
                workspace=workspace,
                model=model,
                checking=checking,
                queue=queue,
                address=address,
            )
            try:
                _say(f"Temporal is at {address}. A worker is serving, as process {await worker.start()}.")
                runs = Runs(client, store=store, task_queue=queue, via="cli")
                run = await runs.start(agent, TASK, id=f"demo-{secrets.token_hex(4)}")
                guide = _Guide(run, runs, worker, by=by if at_terminal() else "demo", interrupted=interrupted)
                guide.unconfined = checking == "unconfined" and model is not None
                result = await guide.follow()
            finally:
                await worker.kill()
        entries = await store.entries(run.id)
        _step("The audit trail")
        out.lines(trail(entries, brief=True, width=out.width))
        _step("The outcome")
        out.lines(result_lines(result, await store.summary(run.id)))
        _conclude(workspace, entries, killed=guide.killed)
    _say("The record outlasts the demo. Read all of it, or start a run of your own:")
    commands = (f"show {run.id}", f"receipt {run.id}", 'run "Describe this folder" --model PROVIDER:NAME')
    out.lines([f"    outlast {command}"] for command in commands)
    _step("The receipt")
    receipt = await receipt_for(store, run.id)
    found = await store.verify(receipt)
    out.lines([*receipt_lines(receipt), *verification_lines(found, receipt)])
    return Exit.of(result) if found.ok else Exit.VERIFY_FAILED


class _Guide(Follower):
    """Kills and replaces the worker at the run's first request.

    Attributes:
        unconfined: What a real model writes will run with no sandbox, so a person must see each diff.
    """

    def __init__(
        self, run: Run, runs: Runs, worker: DemoWorker, *, by: str, interrupted: asyncio.Event
    ) -> None:
        super().__init__(run, runs.store, Feed(text=out, notes=out), by=by, interrupted=interrupted)
        self._handle, self._worker = runs.client.get_workflow_handle(run.id), worker
        self._replacing: asyncio.Task[None] | None = None
        self.killed = self.unconfined = False

    async def answer(self, prompt: Prompt) -> Answer | None:
        request = prompt.request
        if self._replacing is None:
            self._replacing = asyncio.create_task(self._replace_worker())
        # A decision from elsewhere cancels this method, and must not leave the run with no worker.
        await asyncio.shield(self._replacing)
        if self.unconfined:
            _say("If you approve, the tests will run this code on your machine with no sandbox.")
            # A firm request offers no rule to remember, which would let later edits through unseen.
            prompt.request = request.replace(firm=True)
        if self.unconfined or at_terminal():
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


def _introduce(model: str | None, checking: Checking) -> None:
    out.line(("Outlast demo", "bold"))
    if model is None:
        _say("The model is scripted, so no API key is needed; --model takes a real one.")
        _say("The server, the workers, the tools and the crash are real.")
    _step("A program with a bug, and its test, in a scratch folder")
    out.lines([[FILE], *quoted(PROGRAM), [TESTS], *quoted(SUITE)])
    if checking == "skipped":
        _say(
            "This machine has no sandbox, and there is no terminal to approve a diff at, so the demo will "
            "not run a real model's code and the work goes unchecked. Install bubblewrap, or use a terminal."
        )
    else:
        _say("The test is sealed: the agent may not change it. It runs whenever the model stops.")
    if checking == "sandboxed":
        _say("It runs in a sandbox.")
    elif checking == "unconfined":
        why = "the scripted model's code is our own" if model is None else "you approve each diff first"
        _say(f"This machine has no sandbox, so it runs unconfined, with Sandbox.external(): {why}.")
    _step("An agent sets to work")


def _conclude(workspace: Path, entries: list[e.Entry], *, killed: bool) -> None:
    if (file := workspace / FILE).is_file() and not file.is_symlink():
        out.lines([[f"{FILE} is now:"], *quoted(file.read_text(errors="replace"))])
    if killed:
        steps = [entry.step for entry in entries if isinstance(entry, e.ModelCalled | e.Dispatched)]
        repeated = len(steps) - len(set(steps))
        _say(f"Across two workers: {count(len(steps), 'model and tool call')}, {repeated} repeated.")
    else:
        _say("The run never waited for approval, so no worker was killed.")


def _step(title: str) -> None:
    out.lines([[], [(f"{next(_STEPS)}. {title}", "bold blue")]])


def _say(text: str) -> None:
    out.lines([line] for line in textwrap.wrap(text, min(out.width or 100, 100)))
