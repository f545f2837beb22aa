"""Sub-agents: child workflows that pause, wake and stop with their parent, and outlive its rollovers.

After a rollover the parent has no handle on a child. It hears of the end from the child's last report,
or else when a signal finds no workflow to take it.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any, NamedTuple

from temporalio import workflow
from temporalio.exceptions import ApplicationError, FailureError, WorkflowAlreadyStartedError

from outlast.core.protocol.carryover import Child, Report
from outlast.core.protocol.lineage import AT_ONCE
from outlast.core.protocol.steps import CHILD_OF, PROBE, WORKFLOW, PendingCall

from .control import Control
from .reports import fitting
from .watch import Watcher

_MAX_CARRIED = 1024 * 1024
_PROBE_EVERY = timedelta(minutes=5)
_NOT_FOUND = "ExternalWorkflowExecutionNotFound"

_Handle = workflow.ChildWorkflowHandle[Any, Any]


class _Orders(NamedTuple):
    cancel: bool
    paused: bool
    wakes: int


class Children:
    def __init__(
        self, control: Control, watcher: Watcher, rollover_due: Callable[[], bool], carried: Iterable[Child]
    ) -> None:
        self._control, self._watcher, self._rollover_due = control, watcher, rollover_due
        # Each one's first Temporal run, from its start until its parent has taken its ending.
        self._started: dict[str, str] = {}
        self._gone: set[str] = set()
        self._told: dict[str, _Orders] = {}
        self._sent = 0
        for child in carried:
            self._started[child.run_id] = child.execution
            if not child.ended:
                control.running.add(child.run_id)
                # A report may have come already.
                control.below.setdefault(child.run_id, child.report)
                self._told[child.run_id] = _Orders(False, control.paused, 0)
                control.in_background(self._follow(child.run_id))
        if control.running:
            control.in_background(self._probe(sorted(control.running)))

    async def run(self, run_id: str, call: PendingCall) -> bool:
        """Wait for the sub-agent to end, or return False when the parent is to roll over or go on first.

        The sub-agent goes on if this wait is cancelled, until `settle`.
        """
        running, lasting = self._control.running, workflow.patched("lasting-children")

        def leave() -> bool:
            return (
                self._control.has_deferred or self._control.must_listen or (lasting and self._rollover_due())
            )

        if run_id not in self._started and run_id not in running:
            while len(running) >= AT_ONCE:
                if leave():
                    return False
                await workflow.wait_condition(lambda: len(running) < AT_ONCE or leave())
            running.add(run_id)
            self._control.in_background(self._supervise(run_id, call.call, call.tool, lasting))
        await workflow.wait_condition(lambda: run_id not in running or leave())
        if run_id in running:
            return False
        self._started.pop(run_id, None)
        return True

    def needs_attention(self, run_id: str) -> bool:
        """Whether `run` would start the sub-agent, or find that it has ended."""
        running = self._control.running
        return run_id not in running and (run_id in self._started or len(running) < AT_ONCE)

    async def settle(self) -> None:
        """Wait for all to end, as they do when the run stops: they share its deadline and hear its cancel."""
        await workflow.wait_condition(lambda: not self._control.running)

    def up_to_date(self) -> bool:
        """Whether all have started, and have heard what the run was told. A rollover waits for that."""
        return all(self._told.get(run_id) == self._orders(run_id) for run_id in self._control.running)

    def carryover(self) -> tuple[Child, ...]:
        """Each keeps an equal share of its last report, so that the whole fits in one payload."""
        control, children = self._control, []
        for run_id, execution in self._started.items():
            report = control.below.get(run_id) or Report(run_id=run_id)
            pending = fitting(report.pending, _MAX_CARRIED // max(len(control.running), 1))
            ended = run_id not in control.running or self._has_ended(run_id)
            children.append(Child(report=report.replace(pending=pending), execution=execution, ended=ended))
        return tuple(children)

    async def _supervise(self, run_id: str, call: int, tool: str, lasting: bool) -> None:
        policy = workflow.ParentClosePolicy.TERMINATE
        if lasting:
            policy = workflow.ParentClosePolicy.ABANDON
            await self._watcher.started()
        while not self._control.stop:
            try:
                handle = await workflow.start_child_workflow(
                    WORKFLOW, {CHILD_OF: call}, id=run_id, static_summary=tool, parent_close_policy=policy
                )
            except WorkflowAlreadyStartedError:
                # The workflow that this one resumes has yet to be terminated.
                await workflow.sleep(1)
            else:
                self._started[run_id] = handle.first_execution_run_id or ""
                self._told[run_id] = _Orders(False, False, self._control.wakes)
                await self._follow(run_id, handle)
                return
        self._control.running.remove(run_id)

    async def _follow(self, run_id: str, handle: _Handle | None = None) -> None:
        """Pass the run's orders on until the sub-agent ends."""

        def done() -> bool:
            return handle.done() if handle else self._has_ended(run_id)

        while not done():
            before, orders = self._told[run_id], self._orders(run_id)
            names = ("cancel", "pause" if orders.paused else "unpause", "wake")
            for name, old, new in zip(names, before, orders, strict=True):
                if old != new:
                    await self._signal(run_id, name, handle)
            self._told[run_id] = orders
            await workflow.wait_condition(lambda: done() or self._orders(run_id) != self._told[run_id])
        if handle:
            # Its ending is in the store, whatever became of its workflow.
            with contextlib.suppress(FailureError):
                await handle
        self._control.running.remove(run_id)
        self._control.below.pop(run_id, None)

    async def _probe(self, run_ids: list[str]) -> None:
        """A sub-agent that was terminated makes no last report."""
        while run_ids:
            await workflow.sleep(_PROBE_EVERY)
            run_ids = [each for each in run_ids if each in self._control.running]
            await asyncio.gather(*(self._signal(each, PROBE) for each in run_ids))

    async def _signal(self, run_id: str, name: str, handle: _Handle | None = None) -> None:
        self._sent += 1
        payload = {"via": "parent", "signal_id": f"{workflow.info().run_id}/{self._sent}"}
        try:
            await (handle or workflow.get_external_workflow_handle(run_id)).signal(name, payload)
        except FailureError as error:
            if isinstance(error, ApplicationError) and error.type == _NOT_FOUND:
                self._gone.add(run_id)

    def _orders(self, run_id: str) -> _Orders:
        control = self._control
        cancel = control.stop in ("cancelled", "failed") or run_id in control.withdrawn
        return _Orders(cancel, control.paused, control.wakes)

    def _has_ended(self, run_id: str) -> bool:
        return run_id in self._gone or self._started[run_id] in self._control.ended_below
