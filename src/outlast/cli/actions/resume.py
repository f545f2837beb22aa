"""The work of `outlast resume` and `outlast fork`."""

import asyncio
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from outlast.base.errors import InvalidInput, RunEnded
from outlast.cli.agents.options import AgentOptions
from outlast.cli.agents.places import last_run, moved, without_worktree
from outlast.cli.agents.saved_options import PrivateQueue
from outlast.cli.detached import let_worker_leave
from outlast.cli.exits import Exit
from outlast.cli.input_text import read_message
from outlast.cli.terminal import err
from outlast.client import Run, Runs
from outlast.client.connection import facts_of
from outlast.core.log.entries import Prepared
from outlast.core.protocol.continuing import why_not
from outlast.core.protocol.inputs import RunInput, check_run_id
from outlast.core.spending.budget import Budget
from outlast.executions import describe
from outlast.store import RunInfo, Store

from .reports import find_run
from .run import FollowOptions, build_agent, detach_run, follow_run, serving
from .signals import connected, warn_if_unpolled

_POLL_SECONDS = 0.04


@dataclass(frozen=True)
class ResumeOptions:
    """The options that the two commands share, not yet validated."""

    run_id: str | None
    message: str | None
    model: str | None
    budget: Mapping[str, object]
    workspace: Path | None = None


async def resume(given: ResumeOptions, following: FollowOptions) -> Exit:
    store, following = Store(), following.checked()
    info, message, budget = await _read(store, given)
    # Whether a root run is live takes Temporal to say, and `Runs.resume` asks it.
    if info.root_id and (error := why_not("resume", facts_of(info))):
        raise error
    queue = PrivateQueue.of(info)
    options = (
        moved(_options(queue, given.model), await _workspace(store, info), given.workspace) if queue else None
    )
    info, _ = await find_run(store, info.run_id)
    was_live = info.state != "ended"
    if queue and was_live and budget != Budget():
        raise InvalidInput(
            f'Run "{info.run_id}" has not ended, so it keeps its budget. '
            "Leave out the budget options, or cancel it first."
        )
    if was_live and given.workspace:
        raise InvalidInput(
            f'Run "{info.run_id}" has not ended, so it keeps its workspace. '
            "End it with `outlast cancel`, and then resume it with --workspace."
        )
    if queue and not was_live:
        await let_worker_leave(queue)
    async with _runs(store, queue, options, following) as runs:
        run = await runs.get(info.run_id)
        # A live run may end as soon as it is served, and that ending is the one to report.
        if queue and (was_live or await _is_reopened(runs, info, served=not following.detach)):
            await _continue_live(run, message, following.by)
        else:
            run = await runs.resume(run.id, message, budget=budget)

        async def known() -> int:
            return info.seq

        if queue and options:
            queue.save_options(options)
            queue.log.unlink(missing_ok=True)
        else:
            await warn_if_unpolled(runs, info.task_queue)
        if following.detach:
            return await detach_run(run, queue, following, options, after=0 if was_live else info.seq)
        return await follow_run(run, store, following, options, known=known)


async def fork(
    given: ResumeOptions,
    following: FollowOptions,
    *,
    turn: int | None,
    new_id: str | None,
    labels: Mapping[str, str] | None,
) -> Exit:
    store, following = Store(), following.checked()
    info, message, budget = await _read(store, given)
    if error := why_not("fork", facts_of(info), turn):
        raise error
    if new_id is not None:
        check_run_id(new_id)
    source = PrivateQueue.of(info)
    options = without_worktree(_options(source, given.model)) if source else None
    queue = source and PrivateQueue.new()
    async with _runs(store, queue, options, following, new=True) as runs:
        run = await runs.fork(info.run_id, message, turn=turn, id=new_id, budget=budget, labels=labels)
        if source is None:
            await warn_if_unpolled(runs, info.task_queue)
        if following.detach:
            return await detach_run(run, queue, following, options, after=0)
        copied = partial(_copied, store, run)
        return await follow_run(run, store, following, options, known=copied)


async def _read(store: Store, given: ResumeOptions) -> tuple[RunInfo, str | None, Budget]:
    """Bad input is refused before Temporal starts."""
    budget = Budget.parse(given.budget, "The budget")
    run_id = await last_run(store, or_moved=bool(given.workspace)) if given.run_id is None else given.run_id
    info = await store.info(run_id)
    for option, value in (("model", given.model), ("workspace", given.workspace)):
        if value and PrivateQueue.of(info) is None:
            raise InvalidInput(
                f'The workers of task queue "{info.task_queue}" choose the {option} of run "{info.run_id}". '
                f"Change it in their agent, and leave out --{option}."
            )
    message = given.message and read_message(given.message)
    RunInput.parse({"resume": True, "task": message or ""}, "The message")
    return info, message if message and message.strip() else None, budget


def _options(queue: PrivateQueue, model: str | None) -> AgentOptions:
    options = queue.load_options(AgentOptions)
    return options.replace(model=model) if model else options


async def _workspace(store: Store, info: RunInfo) -> Path | None:
    """Where the run last worked."""
    entries = await store.entries(info.run_id, kinds=["prepared"])
    folders = [entry.workspace for entry in entries if isinstance(entry, Prepared)]
    return Path(folders[-1]) if folders and folders[-1] else None


def _runs(
    store: Store,
    queue: PrivateQueue | None,
    options: AgentOptions | None,
    following: FollowOptions,
    *,
    new: bool = False,
) -> contextlib.AbstractAsyncContextManager[Runs]:
    if queue is None or options is None:
        return connected(store)
    return serving(store, queue, build_agent(options), new=options if new else None, detach=following.detach)


async def _is_reopened(runs: Runs, ended: RunInfo, *, served: bool) -> bool:
    """A message may have reopened the run while nothing served it. If `served`, wait for that to begin."""
    while described := await describe(runs.client, ended.run_id):
        if (await runs.store.info(ended.run_id)).segment != ended.segment:
            return True
        if described.close_time or described.raw_info.first_run_id == ended.execution:
            break
        if not served:
            return True
        await asyncio.sleep(_POLL_SECONDS)
    return False


async def _continue_live(run: Run, message: str | None, by: str) -> None:
    if message:
        try:
            await run.steer(message, by=by)
        except RunEnded:
            err.line(("The run ended before it heard the message. Resume it again to say it.", "yellow"))
    if (await run.info()).state == "paused":
        err.line(("The run is paused. `outlast unpause` lets it go on.", "yellow"))


async def _copied(store: Store, run: Run) -> int:
    """How many of a fork's entries are copies, once it has begun."""
    while not (info := await run.info()).seq and info.state != "ended":  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)
    return max((entry.seq - 1 for entry in await store.entries(run.id, kinds=["forked"])), default=0)
