"""Starting a command line in its sandbox."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AsyncExitStack, ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from itertools import pairwise

from outlast.base.errors import ToolError
from outlast.base.records import as_duration
from outlast.toolkit._jobs.job import Job
from outlast.toolkit._jobs.loopback import Loopback
from outlast.toolkit._jobs.processes import Confinement, Processes
from outlast.toolkit._jobs.session import Session
from outlast.toolkit.context import ToolContext
from outlast.toolkit.paths import Workspace
from outlast.toolkit.ports import temporal_ports
from outlast.toolkit.threads import call_function

from .judging import check_command
from .network import block_ports, can_block_ports, plain_tcp_filter
from .protection import Protection, protect
from .sandbox import ISOLATION, Sandbox, search_path
from .scratch import cache_variables, scratch_mounts
from .watching import settle

# The machine's own settings name indexes and proxies that the list may lack, and can hold their passwords.
_OWN_SETTINGS = {"PIP_CONFIG_FILE": os.devnull, "npm_config_globalconfig": os.devnull}


@dataclass(frozen=True, slots=True)
class Completed:
    """`exit_code` is None when the command timed out, and 128 + N when signal N ended it.

    `undone` is true when it wrote where it may not, and that was undone. The output then says where.
    """

    exit_code: int | None
    output: str
    timed_out: bool
    undone: bool = False


@dataclass(frozen=True, slots=True)
class _Place:
    """Where a line runs. With no `session`, it shares nothing with any other."""

    sandbox: Sandbox
    bubblewrap: str | None
    session: Session | None
    loopback: Loopback | None
    read_only: bool


async def run_command(
    ctx: ToolContext,
    command: str,
    sandbox: Sandbox,
    timeout: timedelta | float | str,
    read_only: bool = False,
) -> Completed:
    """Run a line of bash in the workspace. This does not judge it: `command_intent` is for that.

    It has a /tmp, caches and a loopback of its own, and its end kills all that it started. Where there is no
    working sandbox, it runs without one.
    """
    seconds = as_duration(timeout, "The command's timeout").total_seconds()
    job = Job(command, seconds=seconds)
    await run_job(ctx, job, sandbox, read_only=read_only)
    output = job.output.take()
    notes = [f"It was stopped {job.stopped}."] * bool(job.stopped and not job.timed_out) + job.notes
    code = None if job.timed_out else 137 if job.stopped else job.exit_code
    return Completed(code, with_notes(output, notes + job.advice_on(output)), job.timed_out, job.undone)


def with_notes(text: str, notes: list[str]) -> str:
    return "\n".join(filter(None, [text.rstrip("\n"), *(f"[{note}]" for note in notes)])) if notes else text


async def run_job(
    ctx: ToolContext, job: Job, sandbox: Sandbox, session: Session | None = None, *, read_only: bool = False
) -> None:
    """Start the job, and wait until it has ended or has gone into the background."""
    check_command(job.command)
    bubblewrap, loopback = await call_function(sandbox.bubblewrap), None
    async with AsyncExitStack() as stack:
        if bubblewrap and not read_only and sandbox.network is not True:
            if session:
                loopback = await session.loopback(bubblewrap, sandbox.hosts, ctx.temporal_address)
            elif sandbox.hosts:
                loopback = await Loopback(sandbox.hosts, ctx.temporal_address).open(bubblewrap)
                stack.push_async_callback(loopback.aclose)
        if session:
            session.add(job)
        job.start(_processes(ctx, job, _Place(sandbox, bubblewrap, session, loopback, read_only)))
        try:
            await job.follow(job.returned, ctx.stream)
        except asyncio.CancelledError:
            await job.stop("because its call was cancelled")
            raise
        if job.error:
            raise job.error
        if loopback and not session:
            job.notes += loopback.proxy.refusals


@contextmanager
def _processes(ctx: ToolContext, job: Job, place: _Place) -> Iterator[Processes]:
    """This runs in the job's thread, from before its first process starts until its last has gone."""

    def report(undone: list[str]) -> None:
        job.notes += [f"{' '.join(undone)} {protection.advice}"] * bool(undone)
        job.undone |= bool(undone)

    with protect(ctx, place.sandbox, job.command, place.read_only) as protection, ExitStack() as stack:
        job.output.hidden, job.advice_on = protection.secrets, protection.advice_on
        job.patrol = lambda: report(settle(ctx))
        try:
            processes = _start(stack, ctx, job.command, place, protection)
        except OSError as error:
            raise ToolError(f"The command could not be started: {error}") from error
        yield processes
    report(protection.undone)


def _start(
    stack: ExitStack, ctx: ToolContext, command: str, place: _Place, protection: Protection
) -> Processes:
    root, sandbox, session = Workspace(ctx).root, place.sandbox, place.session
    bash = _program("bash", "bash")
    if place.bubblewrap is None:
        own = stack.enter_context(tempfile.TemporaryDirectory(prefix="outlast-", ignore_cleanup_errors=True))
        env = sandbox.environment(root, own, {"TMPDIR": str(session.tmp) if session else own})
        return Processes(stack, bash, command, root, env, None)
    # npm would look for a newer npm, and each refusal of that would reach the model.
    variables = {
        "TMPDIR": "/tmp",
        "npm_config_update_notifier": "false",
        **(cache_variables(read_only=place.read_only) if session else {}),
    }
    if place.loopback and sandbox.hosts:
        variables |= {**place.loopback.variables, **_OWN_SETTINGS, "NODE_USE_ENV_PROXY": "1"}
    env = sandbox.environment(root, "/dev/shm", variables)
    return Processes(
        stack, bash, command, root, env, _confine(stack, ctx, place.bubblewrap, place, protection)
    )


def _confine(
    stack: ExitStack, ctx: ToolContext, bubblewrap: str, place: _Place, protection: Protection
) -> Confinement:
    sandbox, read_only, files = place.sandbox, place.read_only, protection.mounts
    options = [*ISOLATION, *scratch_mounts(stack, place.session, files, read_only=read_only), *files]
    tmpfs = ["/dev", *(folder for option, folder in pairwise(options) if option == "--tmpfs")]
    frozen = {folder for option, folder in pairwise(options) if option == "--remount-ro"}
    program, descriptors = [bubblewrap], []
    if place.loopback:
        program[:0] = place.loopback.joining(_program("nsenter", "util-linux"))
        descriptors += place.loopback.namespaces
        options.append("--share-net")
    elif sandbox.network is True and not read_only:
        options.append("--share-net")
        if can_block_ports():
            rules = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            os.pwrite(rules.fileno(), plain_tcp_filter(), 0)
            descriptors.append(rules.fileno())
            options += ["--seccomp", str(rules.fileno())]
            block_ports(temporal_ports(ctx.temporal_address))
    return Confinement(
        program, options, descriptors, list(set(tmpfs) - frozen), sandbox.limit, protection.judge
    )


def _program(name: str, package: str) -> str:
    if found := shutil.which(name, path=os.pathsep.join([os.defpath, *search_path()])):
        return found
    raise ToolError(f"The shell needs {name}, and this worker has none. Install {package}.")
