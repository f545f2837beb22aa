"""Calling the shell's tools directly, in a sandbox that lasts as a run's does."""

import os
import uuid
from dataclasses import replace

import psutil
import pytest

from outlast import Policy, ToolContext, ToolError
from outlast.core.context.sandbox import SandboxState
from outlast.core.policy.policy import Gate
from outlast.toolkit import Sandbox, shell
from outlast.toolkit._jobs.folders import Folders
from outlast.toolkit._jobs.session import Session

needs_sandbox = pytest.mark.skipif(
    bool(Sandbox().shortfall()) and not os.environ.get("CI"), reason="bubblewrap does not work here"
)


class Nap(str):
    """A long sleep that can be told from every other process."""

    def __new__(cls):
        return super().__new__(cls, f"sleep 600.{uuid.uuid4().int % 10**12}")

    def count(self):
        return sum(process.info["cmdline"] == self.split() for process in psutil.process_iter(["cmdline"]))

    def gone(self):
        return not self.count()


class Shell:
    """Each call gives the text that the model would read."""

    def __init__(self, ctx, session, tool):
        async def sandbox():
            return session

        self.session, self.ctx = session, replace(ctx, sandbox=sandbox)
        self._tools = {each.name: each for each in (tool, *tool.companions)}

    async def __call__(self, command, **more):
        return await self._call("shell", command=command, **more)

    async def output(self, job, **more):
        return await self._call("shell_output", job=job, **more)

    async def kill(self, job):
        return await self._call("shell_kill", job=job)

    async def _call(self, name, **arguments):
        try:
            return await self._tools[name].run(self.ctx, self._tools[name].signature.validate(arguments))
        except ToolError as error:
            return f"Error: {error}"


@pytest.fixture
async def start_shell(ctx, outlast_home):
    """Each shell is that of another run."""
    folders, sessions = Folders(outlast_home / "sandboxes"), []

    def start(sandbox=None, ctx=ctx, **options):
        run = uuid.uuid4().hex
        sessions.append(Session(folders.claim(run, run), folders.cache(run, run), SandboxState()))
        return Shell(ctx, sessions[-1], shell(sandbox, **options))

    yield start
    for session in sessions:
        await session.aclose()
    folders.close()


def under(root, *allow, approved=False, gate=None, **rules):
    gate = Gate(Policy(allow=allow, **rules), **(gate or {}))
    return ToolContext(run_id="run", workspace=root, judge=gate.judge_subject, gate=gate, approved=approved)
