"""A Temporal client and a store, used together."""

import asyncio
import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio.client import (
    Client,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.service import RPCError, RPCStatusCode

from outlast.base.errors import RunEnded, RunNotFound
from outlast.base.records import InputModel
from outlast.core.log.ending import abandoned
from outlast.core.log.entries import Started
from outlast.core.protocol.continuing import RunFacts
from outlast.core.protocol.inputs import RunInput, check_run_id, parse_keywords
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.requests import Choice
from outlast.core.protocol.signals import Ack, Decision, DecisionDetails, Signed, Steer
from outlast.core.protocol.steps import WORKFLOW
from outlast.executions import OPEN, closed, describe
from outlast.store import RunInfo, Store
from outlast.store.endings import end_abandoned

_ANSWER_SECONDS = 8
_DESCRIBE_UP_TO = 25
_QUICK_TIMEOUT = timedelta(seconds=2)


def _not_found(error: RPCError) -> bool:
    return error.status == RPCStatusCode.NOT_FOUND


def facts_of(info: RunInfo) -> RunFacts:
    return RunFacts(
        info.run_id, info.root_id, begun=info.seq > 0, ended=info.state == "ended", turns=info.turns
    )


@dataclass(frozen=True)
class Connection:
    """`via` is the interface that the audit names. `outputs` has the type of each known agent's answer."""

    client: Client
    store: Store
    via: str
    outputs: Mapping[str, Any]

    async def signal(self, run_id: str, name: str, given: InputModel) -> None:
        try:
            await self.client.get_workflow_handle(run_id).signal(name, await self.store.pack(run_id, given))
        except RPCError as error:
            if _not_found(error):
                raise RunEnded(run_id) from None
            raise

    async def decide(self, run_id: str, request_id: str, choice: Choice, details: DecisionDetails) -> Ack:
        """Send a decision and say whether it won."""
        fields = {"request_id": request_id, "decision": choice, "via": self.via, **details}
        decision = parse_keywords(Decision, fields, "The decision")
        found = await self.store.request(decision.request_id)
        handle = self.client.get_workflow_handle(run_id)
        try:
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    payload = await self.store.pack(run_id, decision)
                    return Ack.model_validate(await handle.execute_update("decide", payload))
            except (TimeoutError, WorkflowUpdateRPCTimeoutOrCancelledError):
                if (task := asyncio.current_task()) and task.cancelling():
                    raise asyncio.CancelledError from None
            if found and found[1]:
                return Ack(accepted=False, reason=found[1].lost_to())
            # An update that no worker takes is forgotten. A signal is kept, and only one of the two can win.
            await self.signal(run_id, "decide", decision)
        except (RPCError, RunEnded, WorkflowUpdateFailedError) as error:
            if isinstance(error, RPCError) and not _not_found(error):
                raise
            await self.reconcile(await self.store.info(run_id))
            found = await self.store.request(decision.request_id)
            reason = found[1].lost_to() if found and found[1] else str(RunEnded(run_id))
            return Ack(accepted=False, reason=reason)
        reason = "No worker answered. The decision is queued for one that starts before the request expires."
        return Ack(accepted=False, queued=True, reason=reason)

    async def start_workflow(
        self, run_id: str, task_queue: str, fields: Mapping[str, Any], *, steer: Signed | None = None
    ) -> str | None:
        """Start the workflow and return its first Temporal run. To `steer` is to join one that is open."""
        check_run_id(run_id)
        given = parse_keywords(RunInput, {"store": await self.store.id(), **fields}, "The run's input")
        with_signal: dict[str, Any] = {}
        if steer:
            with contextlib.suppress(RunNotFound):
                for started in await self.store.entries(run_id, limit=1):
                    if isinstance(started, Started):
                        given.check_fits(started.agent, started.context)
            message = Steer(
                text=given.task, message_id=given.message_id, by=steer.by, via=steer.via, input=given
            )
            with_signal = {
                "start_signal": "steer",
                "start_signal_args": [await self.store.pack(run_id, message)],
            }
        payload = await self.store.pack(run_id, given)
        await self.store.hold(run_id, given)
        handle = await self.client.start_workflow(
            WORKFLOW,
            payload,
            id=run_id,
            task_queue=task_queue,
            static_summary=given.agent or None,
            **with_signal,
        )
        if not given.resume:
            await self.store.enqueue(run_id, given, task_queue)
        return None if steer else handle.first_execution_run_id

    async def is_open(self, run_id: str) -> bool:
        described = await describe(self.client, run_id)
        return described is not None and described.status in OPEN

    async def closed(self, run_id: str) -> Error | None:
        """Wait until Temporal has no open workflow for the run, and return why that failed if it did."""
        return await closed(self.client, run_id)

    async def reconcile(self, info: RunInfo) -> RunInfo:
        """Record the ending of a run whose workflow Temporal has closed without one.

        A workflow that Temporal does not know is left alone: it may be in another namespace.
        """
        if info.state == "ended":
            return info
        try:
            described = await describe(self.client, info.run_id, _QUICK_TIMEOUT)
        except RPCError:
            return info
        if described is None or described.status in OPEN or described.status is None:
            return info
        if info.execution not in (None, described.raw_info.first_run_id):
            return info
        error = await self.closed(info.run_id) or abandoned("it completed")
        await end_abandoned(self.store.journal, info.run_id, info.segment, error)
        return await self.store.info(info.run_id)

    async def reconcile_all(self, run_ids: Collection[str]) -> bool:
        """Reconcile live runs, and say whether any has ended. For many, one search finds the candidates."""
        candidates = set(run_ids)
        if len(candidates) > _DESCRIBE_UP_TO:
            query = f"WorkflowType = '{WORKFLOW}' AND ExecutionStatus IN ('Terminated', 'TimedOut')"
            gone: set[str] = set()
            with contextlib.suppress(RPCError):
                gone = {
                    found.id
                    async for found in self.client.list_workflows(
                        query, limit=1000, rpc_timeout=_QUICK_TIMEOUT
                    )
                }
            candidates &= gone

        async def ended(run_id: str) -> bool:
            return (await self.reconcile(await self.store.info(run_id))).state == "ended"

        return any(await asyncio.gather(*map(ended, candidates)))
