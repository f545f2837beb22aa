"""The two sides of a detached run: the worker in the background, and `outlast attach`."""

import asyncio
import os
from contextlib import suppress

from outlast.base.errors import OutlastError
from outlast.cli.agents.options import AgentOptions
from outlast.cli.agents.places import last_run
from outlast.cli.agents.saved_options import DetachedWorker, PrivateQueue, is_stranded
from outlast.cli.detached import worker_gone
from outlast.cli.execute import exit_at_once, on_interrupt
from outlast.cli.exits import Exit
from outlast.cli.live.follow import race
from outlast.cli.render.results import result_lines
from outlast.cli.terminal import err
from outlast.client import Run
from outlast.store import Store

from .run import FollowOptions, build_agent, follow_run, keep_rules, serving
from .signals import connected

_RECENT_ENTRIES = 100
_POLL_SECONDS = 0.5


async def serve_run(task_queue: str, run_id: str) -> Exit:
    """Serve the run until it ends. A signal drains the worker, and leaves the run to `outlast resume`."""
    queue, store, stop = PrivateQueue(task_queue), Store(), asyncio.Event()
    options = queue.load_options(AgentOptions)
    on_interrupt(stop.set, lambda: exit_at_once("Stopped without draining."))
    async with serving(store, queue, build_agent(options)) as runs:
        address = runs.client.service_client.config.target_host
        queue.note_worker(DetachedWorker(pid=os.getpid(), run_id=run_id, address=address))
        run = await runs.get(run_id)
        await race(stop.wait(), run.result())
        if stop.is_set():
            err.line("The worker was told to stop.")
            return Exit.INTERRUPTED
        result = await run.result()
        keep_rules(options.rules, result.remembered)
        err.lines(result_lines(result, summary := await run.summary()))
        return Exit.OK if summary else Exit.ERROR


async def attach(run_id: str | None, following: FollowOptions) -> Exit:
    store, following, options = Store(), following.checked(), None
    info = await store.info(run_id or await last_run(store))
    if queue := PrivateQueue.of(info):
        with suppress(OutlastError):
            options = queue.load_options(AgentOptions)
    earlier = max(info.seq - _RECENT_ENTRIES, 0)

    async def known() -> int:
        if earlier:
            err.line((f"`outlast show` has the {earlier:,} entries before these.", "dim"))
        return earlier

    async with connected(store) as runs:
        run = await runs.get(info.run_id)
        await _require_worker(run)
        return await race(
            follow_run(run, store, following, options, known=known, attached=True), _watch_worker(run)
        )


async def _require_worker(run: Run) -> None:
    # A worker leaves once its run has ended, which may be just after the first look.
    if is_stranded(await run.info()) and is_stranded(info := await run.info()):
        raise worker_gone(PrivateQueue(info.task_queue), info.root_id or run.id)


async def _watch_worker(run: Run) -> Exit:
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        await _require_worker(run)
