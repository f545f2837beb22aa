"""Keeping one worker process up, and replacing it each time that it is killed."""

import asyncio
import contextlib
import pickle
import signal
import sys

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from outlast.base.errors import OutlastError
from outlast.store import RunFilter, Store

from .crash_worker import Moments, WorkerSpec

_COMMAND = (sys.executable, "-u", "-c", "from outlast.testing.crash_worker import main; main()")


class Supervisor:
    def __init__(self, spec: WorkerSpec, client: Client, store: Store) -> None:
        self.kills = 0
        self._spec, self._client, self._store = spec, client, store
        self._moments = Moments(spec.moments)
        self._process: asyncio.subprocess.Process | None = None
        self._started = asyncio.Condition()

    async def keep_up(self) -> None:
        """Run workers, one after another, until this is cancelled. They write to the test's own output."""
        while True:
            process = await asyncio.create_subprocess_exec(*_COMMAND, stdin=asyncio.subprocess.PIPE)
            try:
                assert process.stdin
                process.stdin.write(pickle.dumps((sys.path, self._spec)))
                async with self._started:
                    self._process = process
                    self._started.notify_all()
                status = await process.wait()
            finally:
                with contextlib.suppress(ProcessLookupError):
                    process.kill()
                await process.wait()
            if status != -signal.SIGKILL:
                raise OutlastError(f"The test's worker exited with status {status}. See its standard error.")
            self.kills += 1
            await self._hurry()

    async def kill(self) -> None:
        """Kill the worker now, and return once another has been started."""
        async with self._started:
            process = await self._started.wait_for(self._alive)
            assert process
            process.kill()
            await self._started.wait_for(lambda: self._process is not process)

    async def waiting(self, run_id: str) -> None:
        """A run has begun to wait."""
        if self._moments.add("while_waiting") in self._spec.crashes:
            # The store hears first. The kill is for a workflow that has heard too, and holds no worker.
            with contextlib.suppress(RPCError):
                handle = self._client.get_workflow_handle(run_id)
                while (await handle.query("status"))["state"] == "working":  # noqa: ASYNC110
                    await asyncio.sleep(0.02)
            await self.kill()

    def check_crashed(self) -> None:
        passed = set(self._moments.passed())
        if missed := [str(crash) for crash in self._spec.crashes if crash not in passed]:
            raise AssertionError(f"The worker never came to {', '.join(missed)}, so it was not killed there.")

    def _alive(self) -> asyncio.subprocess.Process | None:
        return self._process if self._process and self._process.returncode is None else None

    async def _hurry(self) -> None:
        """Tell Temporal now what it would learn from the dead worker's timeouts in 10 s."""
        for root in await self._store.runs(limit=None):
            below = await self._store.runs(RunFilter(root=root.run_id), limit=None)
            for run_id in {info.run_id for info in (root, *below) if info.state != "ended"}:
                with contextlib.suppress(RPCError):
                    await self._release(run_id)

    async def _release(self, run_id: str) -> None:
        client, execution = self._client, WorkflowExecution(workflow_id=run_id)
        await client.workflow_service.reset_sticky_task_queue(
            ResetStickyTaskQueueRequest(namespace=client.namespace, execution=execution)
        )
        described = await client.get_workflow_handle(run_id).describe()
        for pending in described.raw_description.pending_activities:
            if pending.state == PendingActivityState.PENDING_ACTIVITY_STATE_STARTED:
                attempt = client.get_async_activity_handle(
                    workflow_id=run_id, run_id=described.run_id, activity_id=pending.activity_id
                )
                await attempt.fail(ApplicationError("The test killed the worker.", type="killed"))
