"""The tool that `shell()` returns, and the two that come with it."""

from datetime import timedelta
from typing import Annotated, Any

from pydantic import Field, TypeAdapter, ValidationError

from outlast.base.errors import InvalidInput, ToolError
from outlast.base.records import Duration, explain
from outlast.toolkit._jobs.job import Job
from outlast.toolkit._jobs.session import Session, standing
from outlast.toolkit.context import ToolContext
from outlast.toolkit.tool import TIMEOUT, Intent, Tool, tool

from .judging import command_intent
from .running import run_job, with_notes
from .sandbox import Sandbox

LONGEST = timedelta(minutes=10)
# The command's own limit comes first, so that a slow one is an error result and not a call in doubt.
_GRACE = timedelta(seconds=15)
_DESCRIPTION = """Run a line of bash in the workspace, and get its output with its errors.

Each call starts afresh in the workspace, with no input: `cd` and variables do not carry over. {tmp} and
background processes last until the run ends. What a line leaves running, as with `&`, becomes a numbered
job for shell_output and shell_kill. {reach}

Args:
    command: The line to run.
    timeout: Seconds until it is stopped. Unset: {usual:g}, or never in the background. At most {longest:g}.
    background: Return at once with a job's number, for a server or a long task.
    read_only: {read_only}
"""
_CONFINED = "A later call can reach a job's server on localhost, but `ps` and `kill` see only their own call."
_READ_ONLY = (
    "Set this for a line that only looks. The policy then takes it as a read. It cannot change the "
    "workspace, has no network, not even localhost, and leaves no process or file behind."
)


def shell(
    sandbox: Sandbox | None = None, *, timeout: timedelta | float | str | None = None
) -> Tool[..., Any]:
    """A tool that runs bash in the workspace, inside `sandbox`. It brings `shell_output` and `shell_kill`.

    Args:
        timeout: The longest that a call may take. Unset: 2 minutes, and a call may ask for up to 10.
    """
    if not isinstance(sandbox, Sandbox | None):
        raise InvalidInput(f"shell() takes a Sandbox, not {type(sandbox).__name__}.")
    box = sandbox or Sandbox()
    try:
        limit: timedelta = LONGEST if timeout is None else TypeAdapter(Duration).validate_python(timeout)
    except ValidationError as error:
        raise InvalidInput(f"The shell's timeout is not valid: {explain(error)}") from None
    longest, usual = limit.total_seconds(), (TIMEOUT if timeout is None else limit).total_seconds()

    def intent(ctx: ToolContext, command: str, read_only: bool = False, **_: Any) -> Intent:
        return command_intent(ctx, command, box, read_only=read_only)

    async def run(
        ctx: ToolContext,
        command: str,
        timeout: Annotated[float, Field(gt=0)] | None = None,
        background: bool = False,
        read_only: bool = False,
    ) -> str:
        session = await ctx.sandbox() if ctx.sandbox else None
        if background and (read_only or not session):
            raise ToolError(
                f"A {'read_only line' if read_only else 'call outside a run'} leaves no job behind."
            )
        seconds = min(timeout, longest) if timeout else None if background else usual
        job = Job(command, seconds=seconds, keeper=None if read_only else session, background=background)
        await run_job(ctx, job, box, session, read_only=read_only)
        return _report(job, session, longest)

    async def shell_output(ctx: ToolContext, job: int, wait: Annotated[float, Field(ge=0)] = 0) -> str:
        """Get what a background job has printed since you last looked, and whether it has ended.

        Args:
            job: Its number.
            wait: Wait up to this many seconds for it to end.
        """
        session, found = await _find(ctx, job)
        await found.follow(found.ended, ctx.stream, min(wait, longest))
        return _job_report(session, job)

    async def shell_kill(ctx: ToolContext, job: int) -> str:
        """Stop a background job with all its processes, and get the last of its output.

        Args:
            job: Its number.
        """
        session, found = await _find(ctx, job)
        await found.stop("as you asked")
        return _job_report(session, job)

    run.__doc__ = _describe(box, usual, longest)
    options: dict[str, Any] = {
        "timeout": limit + _GRACE,
        "needs_workspace": True,
        "untrusted": box.reaches_out,
    }
    companions = (
        tool(shell_output, read_only=True, **options),
        tool(shell_kill, idempotent=True, sends=False, ask_if=lambda _, job: False, **options),
    )
    return tool(
        run,
        name="shell",
        repeatable=True,
        intent=intent,
        interruptible=True,
        sends=box.reaches_out,
        **options,
    ).replace(companions=companions)


def _describe(box: Sandbox, usual: float, longest: float) -> str:
    if box.isolated:
        words = {"tmp": "$TMPDIR", "reach": "", "read_only": "It has no effect here."}
    else:
        beyond = (
            f"Beyond that, only these hosts can be reached, through $https_proxy: {', '.join(box.hosts)}."
        )
        network = beyond if box.hosts else "" if box.network else "There is no other network."
        words = {"tmp": "/tmp", "reach": f"{_CONFINED} {network}", "read_only": _READ_ONLY}
    return _DESCRIPTION.format(usual=usual, longest=longest, **words)


def _report(job: Job, session: Session | None, longest: float) -> str:
    output = job.output.take(whole_lines=job.in_background)
    notes = [*([] if job.in_background else job.notes), *job.advice_on(output)]
    if session and job.in_background:
        what = "It runs" if job.background else "What it started goes on"
        notes.insert(0, f"{what} in the background as job {session.number(job)}.")
    notes += session.news() if session else []
    if job.stopped and not job.in_background:
        more = f" A call's timeout may be up to {longest:g} s, and one in the background needs none."
        failure = f"The command was stopped {job.stopped}.{more * job.timed_out}"
    elif job.exit_code and not (job.in_background and job.background):
        failure = f"Exit code {job.exit_code}."
    else:
        return with_notes(output or "Exit code 0, with no output." * (not job.in_background), notes)
    raise ToolError(with_notes(f"{failure}\n{output}".rstrip(), notes))


async def _find(ctx: ToolContext, number: int) -> tuple[Session, Job]:
    session = await ctx.sandbox() if ctx.sandbox else None
    if session and number in session.jobs:
        return session, session.jobs[number]
    known = ", ".join(map(str, session.jobs if session else ())) or "none"
    raise ToolError(
        with_notes(f"There is no job {number}. Jobs: {known}.", session.news() if session else [])
    )


def _job_report(session: Session, number: int) -> str:
    job = session.jobs[number]
    ended, state = job.ended.done(), standing(job)
    output = job.output.take(whole_lines=not ended) or "There is no new output."
    notes = [*job.advice_on(output), *session.news(reported=number if ended else None)]
    return with_notes(f"Job {number} {state}.\n{output}", notes)
