"""A handle on one run."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import Any

from pydantic import TypeAdapter

from outlast.base.errors import OutlastError, RunEnded
from outlast.base.text import canonical
from outlast.core.log.receipts import Receipt
from outlast.core.protocol.outcomes import Done, RunResult, Summary
from outlast.core.protocol.requests import Choice
from outlast.core.protocol.signals import Ack, Signed, Steer
from outlast.core.protocol.steps import Status
from outlast.store import RunInfo, ToolCall

from .connection import Connection
from .events import Cursor, Event
from .requests import OpenRequest, decision

_POLL_SECONDS = 0.04
_IDLE_POLL_SECONDS = 0.1
_RECONCILE_SECONDS = 2
_REFUSALS = ("invalid_input", "wrong_store", "run_exists")


class Run:
    """Get one from `Runs`. Only `result` and the decisions need a worker to be up."""

    def __init__(
        self,
        link: Connection,
        run_id: str,
        *,
        execution: str | None = None,
        output: Any = None,
        reopened: bool = False,
    ) -> None:
        self.id = run_id
        self._link, self._store = link, link.store
        self._execution, self._output, self._reopened = execution, output, reopened

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    @property
    def run_id(self) -> str:
        return self.id

    async def info(self) -> RunInfo:
        """The run's line in the list of runs."""
        return await self._look(reconcile=True)

    async def status(self) -> Status:
        info, requests = await self.info(), await self._store.requests(self.id)
        pending = [request.pending() for request in requests]
        return Status(
            state=info.state, turns=info.turns, usage=info.usage, cost_usd=info.cost_usd, pending=pending
        )

    async def result(self) -> RunResult:
        """Wait for the run to end. Every ending is a result, a failure or a cancellation too."""
        failure = await self._link.closed(self.id)
        info = await self._link.reconcile(await self._store.info(self.id))
        result = await self._store.result(self.id) if info.seq else None
        # A workflow that was refused leaves the ending before it in the store.
        mine = self._execution == info.execution or not (self._execution or self._reopened)
        if result and (failure is None or mine or failure.kind not in _REFUSALS):
            return self._typed(result, self._output or self._link.outputs.get(info.agent))
        if failure is None:
            raise OutlastError(
                f'Run "{self.id}" has not ended in the store, and Temporal has no open workflow for it. '
                "Check that the client uses the run's Temporal server and store, or resume the run."
            )
        return RunResult.unstarted(self.id, failure)

    async def summary(self) -> Summary | None:
        """None until the run ends."""
        return await self._store.summary(self.id)

    async def receipt(self) -> Receipt | None:
        """None until the run ends."""
        return await self._store.receipt(self.id)

    async def tool_calls(self) -> list[ToolCall]:
        return await self._store.tool_calls(self.id)

    async def events(self, after: int = 0) -> AsyncIterator[Event]:
        """Each entry whose `seq` is above `after`, and the streamed text, until the run ends."""
        cursor = Cursor(self.id, after)
        async for info in self._polls():
            while events := await cursor.read(self._store):
                for event in events:
                    yield event
                if cursor.seq >= info.seq:
                    break

    async def requests(self) -> AsyncIterator[OpenRequest]:
        """Each request as it opens, those already open first, until the run ends."""
        seen: set[str] = set()
        async for _ in self._polls():
            while new := [r for r in await self._store.requests(self.id) if r.request_id not in seen]:
                seen.add(new[0].request_id)
                yield OpenRequest.of(self._link, new[0])

    async def decide(self, request_id: str, choice: Choice, **details: Any) -> Ack:
        """`details` are `by`, `reason`, `arguments`, `remember` and `text`."""
        return await self._link.decide(self.id, decision(self._link, request_id, choice, details))

    async def cancel(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Does nothing to a run that has ended. The other signals raise `RunEnded`."""
        with contextlib.suppress(RunEnded):
            await self._signal("cancel", Signed, by=by, reason=reason)

    async def pause(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Hold the run once its current step is done."""
        await self._signal("pause", Signed, by=by, reason=reason)

    async def unpause(self, *, by: str | None = None, reason: str | None = None) -> None:
        await self._signal("unpause", Signed, by=by, reason=reason)

    async def wake(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Call a tool that is waiting for a slow job again now."""
        await self._signal("wake", Signed, by=by, reason=reason)

    async def steer(self, text: str, *, by: str | None = None) -> None:
        """Say something to the model before its next turn."""
        await self._signal("steer", Steer, text=text, by=by)

    @staticmethod
    def _typed(result: RunResult, kind: Any) -> RunResult:
        if kind in (None, str) or not isinstance(result.outcome, Done) or result.outcome.output is None:
            return result
        output = TypeAdapter(kind).validate_json(canonical(result.outcome.output))
        return result.replace(outcome=result.outcome.replace(output=output))

    async def _signal(self, name: str, kind: type[Signed], **fields: Any) -> None:
        await self._link.signal(
            self.id, name, kind.parse({"via": self._link.via, **fields}, f'The "{name}" signal')
        )

    async def _look(self, *, reconcile: bool) -> RunInfo:
        info = await self._store.info(self.id)
        if info.state == "ended" and self._reopened and self._execution != info.execution:
            # The ending is an earlier segment's, until a worker begins the one that this handle started.
            if await self._link.is_open(self.id):
                return info.replace(state="working", outcome=None, ok=None, ended_at=None)
            return await self._store.info(self.id)
        return await self._link.reconcile(info) if reconcile else info

    async def _polls(self) -> AsyncIterator[RunInfo]:
        """Yields again and again, the last time after the run has ended."""
        reconciled = time.monotonic()
        while True:
            if due := time.monotonic() - reconciled > _RECONCILE_SECONDS:
                reconciled = time.monotonic()
            yield (info := await self._look(reconcile=due))
            if info.state == "ended":
                return
            await asyncio.sleep(_POLL_SECONDS if info.state == "working" else _IDLE_POLL_SECONDS)
