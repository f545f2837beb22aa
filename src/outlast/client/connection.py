"""A Temporal client and a store, used together."""

import asyncio
import contextlib
import math
import random
import secrets
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from weakref import WeakValueDictionary

from temporalio.client import (
    Client,
    WorkflowHandle,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)
from temporalio.service import RPCError, RPCStatusCode

from outlast.base.errors import InvalidInput, RunEnded, RunNotFound, Unconfirmed
from outlast.core.log.ending import abandoned
from outlast.core.log.entries import Started
from outlast.core.protocol.continuing import RunFacts
from outlast.core.protocol.inputs import ChangedAgent, RunInput, check_labels, check_run_id, parse_keywords
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.requests import Choice
from outlast.core.protocol.signals import Ack, Decision, DecisionDetails, Signed, Steer
from outlast.core.protocol.steps import WORKFLOW
from outlast.executions import OPEN, closed, describe, if_there, is_open, payload_of
from outlast.store import RunInfo, Store
from outlast.store.endings import end_abandoned
from outlast.store.errors import StoreError, StoreUnavailable
from outlast.store.payloads import as_message, is_sealed
from outlast.store.projection import preview

from .named import Named

_ANSWER_SECONDS = 8
_QUEUE_SECONDS = 0.5
_UPDATES = 10
_DESCRIBE_UP_TO = 25
_QUICK_TIMEOUT = timedelta(seconds=2)
_REFUSED = (
    RPCStatusCode.NOT_FOUND,
    RPCStatusCode.INVALID_ARGUMENT,
    RPCStatusCode.PERMISSION_DENIED,
    RPCStatusCode.UNAUTHENTICATED,
)
_QUEUED = (
    "No worker answered. The decision is queued, and counts even if one starts after the request expires."
)
_updating: WeakValueDictionary[object, asyncio.Semaphore] = WeakValueDictionary()


def _not_found(error: RPCError) -> bool:
    return error.status == RPCStatusCode.NOT_FOUND


@contextlib.contextmanager
def _sending(run_id: str, message_id: str | None = None) -> Iterator[None]:
    """An error that leaves open whether Temporal took the request becomes one that names the run."""
    try:
        yield
    except (RPCError, StoreError) as error:
        if isinstance(error, RPCError) and error.status in _REFUSED:
            raise
        raise Unconfirmed(run_id, error, message_id) from error


async def _decide_by_update(handle: WorkflowHandle[Any, Any], payload: object) -> Ack | None:
    """Temporal admits ten updates at once on a workflow, and a client that is refused backs off for long.

    So this process's updates take turns, and keep asking only if others' fill the places.
    """
    update_id = secrets.token_hex(12)
    async with _updating.setdefault((asyncio.get_running_loop(), handle.id), asyncio.Semaphore(_UPDATES)):
        while True:
            try:
                return Ack.model_validate(await handle.execute_update("decide", payload, id=update_id))
            except WorkflowUpdateRPCTimeoutOrCancelledError:
                return None
            except RPCError as error:
                if error.status in _REFUSED:
                    raise
            await asyncio.sleep(random.uniform(0.05, 0.5))


def facts_of(info: RunInfo) -> RunFacts:
    return RunFacts(
        info.run_id, info.root_id, begun=info.seq > 0, ended=info.state == "ended", turns=info.turns
    )


@dataclass(frozen=True)
class Connection:
    """`via` is the interface that the audit names. `agents` are those that the client knows, by name."""

    client: Client
    store: Store
    via: str
    agents: Mapping[str, Named]

    async def info(self, run_id: str) -> RunInfo:
        """The run as the store lists it. One that only Temporal knows so far is listed first."""
        try:
            return await self.store.info(run_id)
        except RunNotFound:
            described = await describe(self.client, run_id) if run_id.isprintable() and run_id else None
            if described is None or described.workflow_type != WORKFLOW or described.close_time:
                raise
        await self.store.enqueue(run_id, None, described.task_queue)
        return await self.store.info(run_id)

    async def with_tasks(self, infos: list[RunInfo], *, whole: bool = False) -> list[RunInfo]:
        """Temporal has a queued run's whole task, and the only copy of one that a plain client gave."""
        queued = [
            each.run_id for each in infos if not (each.seq or each.outcome) and (whole or not each.task)
        ]

        async def task_of(run_id: str) -> tuple[str, str]:
            given = await self._input_of(self.client.get_workflow_handle(run_id))
            return run_id, (given.task if whole else preview(given.task)) if given else ""

        tasks: dict[str, str] = {}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_QUICK_TIMEOUT.total_seconds()):
                tasks.update(await asyncio.gather(*map(task_of, queued[:_DESCRIBE_UP_TO])))
        return [each.replace(task=task) if (task := tasks.get(each.run_id)) else each for each in infos]

    async def signal(self, run_id: str, name: str, given: Signed) -> None:
        given = given.replace(signal_id=secrets.token_hex(12))
        try:
            payload = await self.store.pack(run_id, given)
        except StoreUnavailable:
            if isinstance(given, Steer):
                raise
            # Stopping a run matters more than the reason, which cannot be sealed now.
            payload = await self.store.pack(run_id, given.replace(reason=None))
        try:
            with _sending(run_id):
                await self.client.get_workflow_handle(run_id).signal(name, payload)
        except RPCError as error:
            if _not_found(error):
                raise RunEnded(run_id) from None
            raise

    async def decide(self, run_id: str, request_id: str, choice: Choice, details: DecisionDetails) -> Ack:
        """Send a decision and say whether it won.

        Only an update brings an answer, and only a signal is kept while no worker is up. So one that is
        not answered at once goes as both, and its `signal_id` makes it count once.
        """
        fields = {"request_id": request_id, "decision": choice, "via": self.via, **details}
        decision = parse_keywords(Decision, fields, "The decision").replace(signal_id=secrets.token_hex(12))
        request, decided = await self.store.request(decision.request_id) or (None, None)
        left = (request.expires_at - datetime.now(UTC)).total_seconds() if request else math.inf
        payload, handle = await self.store.pack(run_id, decision), self.client.get_workflow_handle(run_id)
        patience = min(_ANSWER_SECONDS, left / 2) if left > 0 else _ANSWER_SECONDS
        update = asyncio.create_task(_decide_by_update(handle, payload))
        try:
            with _sending(run_id):
                await asyncio.wait([update], timeout=min(_QUEUE_SECONDS, patience / 2))
                if not (update.done() and update.result()) and not decided and left > 0:
                    with if_there():
                        await handle.signal("decide", payload)
                if ack := await self._answer(update, request.run_id if request else run_id, patience):
                    return ack
        except (RPCError, WorkflowUpdateFailedError) as error:
            if isinstance(error, RPCError) and not _not_found(error):
                raise
            await self.reconcile(await self.store.info(run_id))
            # The signal may have won, and the run ended, before the update got through.
            if ack := await self.store.journal.transact(run_id, lambda tx: tx.answer_to(decision)):
                return ack
            _, decided = await self.store.request(decision.request_id) or (None, None)
            return Ack(accepted=False, reason=decided.lost_to() if decided else str(RunEnded(run_id)))
        finally:
            update.cancel()
        if decided or left <= 0:
            return Ack(accepted=False, reason=decided.lost_to() if decided else "The request expired.")
        return Ack(accepted=False, queued=True, reason=_QUEUED)

    async def _answer(self, update: asyncio.Task[Ack | None], owner: str, patience: float) -> Ack | None:
        """A worker's answer, or None once the record of the request's `owner` has stood still for so long."""
        seq = None
        while not update.done() and seq != (seq := (await self.info(owner)).seq):
            await asyncio.wait([update], timeout=patience)
        return update.result() if update.done() else None

    async def start_workflow(
        self,
        run_id: str,
        task_queue: str,
        fields: Mapping[str, Any],
        *,
        steer: Signed | None = None,
        agent: Named | str = "",
    ) -> str | None:
        """Start the workflow and return its first Temporal run. To `steer` is to join one that is open."""
        check_run_id(run_id)
        copy = None if isinstance(agent, str) else agent
        fields = {"store": await self.store.id(), "overrides": copy.overrides if copy else (), **fields}
        given = parse_keywords(RunInput, fields, "The run's input")
        known = self.agents.get(given.agent)
        if copy and known and (differences := copy.differences(known)):
            raise ChangedAgent(given.agent, differences)
        begun = bool(steer) and await self._check_joins(run_id, given)
        seal = bool(given.task) and await self._must_seal(run_id, given.agent, copy or known)
        await self.store.hold(run_id, given)
        payload = await self.store.pack(run_id, given, seal=seal)
        with_signal: dict[str, Any] = {}
        if steer:
            said = {"text": given.task, "message_id": given.message_id, "input": given.replace(history=())}
            message = (
                as_message(payload, steer)
                if seal
                else await self.store.pack(run_id, Steer(**{**steer.model_dump(), **said}), seal=False)
            )
            with_signal = {"start_signal": "steer", "start_signal_args": [message]}
        with _sending(run_id, given.message_id if steer else None):
            handle = await self.client.start_workflow(
                WORKFLOW,
                payload,
                id=run_id,
                task_queue=task_queue,
                static_summary=given.agent or None,
                **with_signal,
            )
        # A message may have joined a run that someone else has queued. Its worker will refuse what this does.
        mine = given.replace(task="") if seal else given
        first = await self._input_of(handle) if steer and not begun else mine
        if not given.resume:
            # The run has started whatever becomes of this, and its worker lists it too.
            with contextlib.suppress(StoreError):
                await self.store.enqueue(run_id, first, task_queue)
        check_labels((first and first.labels) or {}, given.labels)
        return None if steer else handle.first_execution_run_id

    async def _check_joins(self, run_id: str, given: RunInput) -> bool:
        """Refuse a message that does not fit the run, and say whether the run has begun."""
        try:
            info = await self.store.info(run_id)
            check_labels(info.labels if info.seq else {}, given.labels)
            for started in await self.store.entries(run_id, limit=1):
                if isinstance(started, Started):
                    given.check_fits(started.agent, started.context)
        except RunNotFound:
            return False
        return info.seq > 0

    async def _must_seal(self, run_id: str, name: str, agent: Named | None) -> bool:
        """A message is sealed unless its agent is known to have no `on_input` hook."""
        if agent and "on_input" in agent.hook_events:
            return True
        screens = await self.store.screens(run_id, name)
        return agent is None if screens is None else screens

    async def _input_of(self, handle: WorkflowHandle[Any, Any]) -> RunInput | None:
        """What the workflow was started with, if that can be read, without a task that a hook has to see."""
        with contextlib.suppress(RPCError, StoreError, InvalidInput):
            event = await anext(handle.fetch_history_events(page_size=1))
            payload = await payload_of(
                self.client, handle.id, event.workflow_execution_started_event_attributes.input
            )
            given = RunInput.parse((await self.store.unpack(handle.id, payload)).value, "The run's input")
            hidden = is_sealed(payload) or await self.store.screens(handle.id, given.agent)
            return given.replace(task="") if hidden else given
        return None

    async def is_open(self, run_id: str) -> bool:
        return await is_open(self.client, run_id)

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
