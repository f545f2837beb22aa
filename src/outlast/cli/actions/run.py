"""The work of `outlast run`: serving a run in this process, and following it."""

import asyncio
import contextlib
import logging
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self, get_args

from temporalio.exceptions import ApplicationError
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.worker import Worker

from outlast.agent import Agent
from outlast.base.errors import InvalidInput, OutlastError, RunExists
from outlast.base.media import Media
from outlast.cli.agents.checks import require_sandbox
from outlast.cli.agents.options import AgentOptions, family
from outlast.cli.agents.places import worktree_for
from outlast.cli.agents.rules_file import save_rules
from outlast.cli.agents.saved_options import AlreadyServed, PrivateQueue
from outlast.cli.detached import start_worker
from outlast.cli.execute import exit_at_once, on_interrupt
from outlast.cli.exits import Exit
from outlast.cli.input_text import read_message
from outlast.cli.live.feed import Feed
from outlast.cli.live.follow import Follower
from outlast.cli.live.keyboard import at_terminal
from outlast.cli.render.results import result_lines
from outlast.cli.terminal import BAR, err, out
from outlast.client import Run, Runs
from outlast.core.log.entries import Prepared
from outlast.core.policy.rules import Rule
from outlast.core.protocol.inputs import RunInput, check_run_id
from outlast.core.protocol.lineage import Ownership
from outlast.core.spending.budget import Budget
from outlast.embedded import temporal_client
from outlast.models.protocol import ErrorKind
from outlast.plugin import OutlastPlugin
from outlast.store import Store

from .audits import receipt_for, require_writable, save_receipt


@dataclass(frozen=True)
class RunArguments:
    """The command's options, not yet validated."""

    task: str
    attach: Sequence[Path]
    agent: Mapping[str, object]
    budget: Mapping[str, object]
    run_id: str | None
    labels: Mapping[str, str] | None
    worktree: bool = False


@dataclass(frozen=True)
class FollowOptions:
    """How a command follows its run. `by` is who the audit names."""

    by: str
    json: bool
    receipt: Path | None
    detach: bool = False

    def checked(self) -> Self:
        if self.receipt is None:
            return self
        if self.detach:
            raise InvalidInput(
                "--receipt waits for the run to end, and --detach does not. Choose one of the two."
            )
        file = Path(os.path.expanduser(self.receipt))  # noqa: PTH111
        require_writable(file)
        return replace(self, receipt=file.resolve())


async def start_run(given: RunArguments, following: FollowOptions) -> Exit:
    # Bad input is refused before Temporal starts.
    budget = Budget.parse(given.budget, "The budget")
    options = AgentOptions.parse(given.agent, "An option")
    agent, following, task = build_agent(options), following.checked(), read_message(given.task)
    files = [Media.from_file(path.expanduser()) for path in given.attach]
    RunInput.parse(
        {"agent": agent.name, "task": task, "attachments": files, "labels": given.labels}, "The run's input"
    )
    if given.run_id is not None:
        check_run_id(given.run_id)
    if options.rules:
        save_rules(options.rules)
    queue = PrivateQueue.new()
    with contextlib.ExitStack() as unless_started:
        if given.worktree:
            worktree = worktree_for(agent, given.run_id)
            unless_started.callback(worktree.discard)
            agent = build_agent(options := options.replace(workspace=worktree.workspace, worktree=worktree))
        async with serving(Store(), queue, agent, new=options, detach=following.detach) as runs:
            run = await runs.start(
                agent, task, id=given.run_id, attachments=files, budget=budget, labels=given.labels
            )
            unless_started.pop_all()
            if following.detach:
                return await detach_run(run, queue, following, options, after=0)
            return await follow_run(run, runs.store, following, options)


def build_agent(options: AgentOptions) -> Agent:
    """The agent, unless it could only fail."""
    # A Python file may name its workspace from the folder where the first command was given.
    with contextlib.chdir(options.folder) if options.folder.is_dir() else contextlib.nullcontext():
        agent = options.build()
    if agent.plan_first and agent.policy.unattended:
        raise InvalidInput("An unattended run has nobody to approve its plan. Choose one of the two.")
    for member in family([agent]):
        require_sandbox(member)
    return agent


@contextlib.asynccontextmanager
async def serving(
    store: Store, queue: PrivateQueue, *agents: Agent, new: AgentOptions | None = None, detach: bool = False
) -> AsyncIterator[Runs]:
    """Be the queue's only worker. `new` has the options to save for a run that is about to start.

    With `detach`, this only connects, and the worker is left to `detach_run`.
    """
    _filter_temporal_logs()
    plugin = OutlastPlugin(*agents, store=store)
    await store.id()
    async with temporal_client(keep=True) as client, contextlib.AsyncExitStack() as stack:
        if not detach:
            await stack.enter_async_context(queue.claimed())
            await stack.enter_async_context(Worker(client, task_queue=queue.name, plugins=[plugin]))
        elif queue.served:
            raise AlreadyServed
        if new:
            queue.save_options(new)
        try:
            yield Runs(client, store=store, task_queue=queue.name, via="cli")
            if not detach:
                await plugin.settle()
        except (RunExists, InvalidInput):
            if new:
                queue.delete_files()
            raise


def serving_saved(store: Store, queue: PrivateQueue) -> contextlib.AbstractAsyncContextManager[Runs]:
    """Serve the queue with its saved agent. One that can no longer be built does not prevent a cancel."""
    try:
        return serving(store, queue, build_agent(queue.load_options(AgentOptions)))
    except OutlastError:
        return serving(store, queue)


async def follow_run(
    run: Run,
    store: Store,
    following: FollowOptions,
    options: AgentOptions | None,
    *,
    known: Callable[[], Awaitable[int]] | None = None,
    attached: bool = False,
) -> Exit:
    """Follow the run, and print how it ends. `known` is as for `Follower.follow`.

    An interrupt cancels the run, unless this command is only `attached` to it.
    """
    interrupted, worktree = None if attached else asyncio.Event(), options and options.worktree
    if interrupted:
        on_interrupt(
            interrupted.set, lambda: exit_at_once("Left without waiting. `outlast runs` lists the run.")
        )
    err.lines([[("Run ", "bold"), (run.id, "bold")], *([worktree.where()] if worktree else [])])
    if at_terminal():
        ctrl_c = "leaves it running" if attached else "cancels it"
        err.line((f"Type a message and press Enter to steer the run. Ctrl-C {ctrl_c}.", "dim"))
    feed = Feed(text=err if following.json else out, notes=err)
    save = partial(keep_rules, options.rules if options else None)
    # A remembered rule beats an ask rule, so wide ones are offered only where there is known to be none.
    wide = options is not None and options.file is None and not options.ask
    follower = Follower(
        run, store, feed, by=following.by, interrupted=interrupted, save_rules=save, wide=wide
    )
    result = await follower.follow(known)
    err.lines(result_lines(result, await run.summary()))
    if worktree:
        err.lines(worktree.advice())
    match await store.entries(run.id, kinds=["prepared"]):
        case [*_, Prepared(workspace=folder, ownership=Ownership(named=str(named)))] if folder != named:
            err.line(f"The work is in {folder}, which is yours to delete.")
    if following.json:
        out.json(result)
    if following.receipt and not await _save_receipt(store, run.id, following.receipt):
        return Exit.of(result) or Exit.ERROR
    return Exit.of(result)


async def detach_run(
    run: Run,
    queue: PrivateQueue | None,
    following: FollowOptions,
    options: AgentOptions | None,
    *,
    after: int,
) -> Exit:
    """Leave the run to a worker, and print its id. `after` is as for `start_worker`."""
    if queue:
        await start_worker(queue, run, after=after)
    if options and options.worktree:
        err.line(*options.worktree.where())
    out.report({"run_id": run.id}, [run.id], json=following.json)
    return Exit.OK


async def _save_receipt(store: Store, run_id: str, file: Path) -> bool:
    try:
        save_receipt(await receipt_for(store, run_id), file)
    except OSError as error:
        problem = f"Cannot write {file}: {error.strerror}. `outlast receipt {run_id}` prints the receipt."
        err.line(("Error: ", "bold red"), problem)
        return False
    err.line((f"The receipt is in {file}", "dim"))
    return True


def keep_rules(file: Path | None, rules: Sequence[Rule]) -> None:
    """A file that cannot be written does not stop the run."""
    if file and rules:
        try:
            save_rules(file, rules)
        except OSError as error:
            warning = f"Cannot write {file}: {error.strerror}. Add these rules to it yourself."
            err.lines([[(warning, "yellow")], *([BAR, str(rule)] for rule in rules)])


def _filter_temporal_logs() -> None:
    """The feed already tells of retries and stopped steps, which Temporal would warn of again."""

    def is_news(record: logging.LogRecord) -> bool:
        error = record.exc_info[1] if record.exc_info else None
        return not (
            isinstance(error, ApplicationError) and error.type in (*get_args(ErrorKind), "superseded")
        )

    logging.getLogger("temporalio.activity").addFilter(is_news)
    errors = LoggingConfig(filter=TelemetryFilter(core_level="ERROR", other_level="ERROR"))
    Runtime.set_default(Runtime(telemetry=TelemetryConfig(logging=errors)), error_if_already_set=False)
