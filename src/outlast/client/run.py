"""A handle on one run."""

import asyncio
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any, Generic, Unpack

from outlast.base.errors import OutlastError, RunEnded, RunLive
from outlast.checkpoints.reviewing import Diff, diff
from outlast.checkpoints.undoing import Undo, plan_undo
from outlast.core.log import entries as e
from outlast.core.log.prompts import RecordedPrompt
from outlast.core.log.receipts import Receipt
from outlast.core.log.turns import Turn
from outlast.core.protocol.chat import Message
from outlast.core.protocol.outcomes import Output, RunResult, Summary
from outlast.core.protocol.requests import Choice
from outlast.core.protocol.signal_methods import SignalMethods
from outlast.core.protocol.signals import SIGNALS, Ack, DecisionDetails
from outlast.core.protocol.steps import Status
from outlast.core.replies.answers import with_typed_output
from outlast.store import RunInfo, ToolCall

from .connection import Connection
from .events import Cursor, Event
from .messages import read_messages
from .queued import may_have_queued
from .replies import Answer, Replies, Sent
from .requests import OpenRequest

_POLL_SECONDS = 0.04
_IDLE_POLL_SECONDS = 0.1
_RECONCILE_SECONDS = 2
_REFUSALS = ("invalid_input", "wrong_store", "run_exists")


class Run(SignalMethods, Generic[Output]):
    """Get one from `Runs`. Only the decisions, and what waits for the run, need a worker to be up.

    Every signal but `cancel` raises `RunEnded` if the run has ended.
    """

    def __init__(
        self,
        connection: Connection,
        run_id: str,
        *,
        execution: str | None = None,
        output: Any = None,
        reopened: bool = False,
        sent: Sent | None = None,
    ) -> None:
        self.id, self._sent = run_id, sent
        self._connection, self._store = connection, connection.store
        self._execution, self._output, self._reopened = execution, output, reopened

    def __repr__(self) -> str:
        return f"Run({self.id!r})"

    @property
    def run_id(self) -> str:
        return self.id

    @property
    def message_id(self) -> str | None:
        """That of the message which `send` returned this handle for."""
        return self._sent.message_id if self._sent else None

    async def info(self) -> RunInfo:
        """The run's line in the list of runs."""
        return (await self._connection.with_tasks([await self._read_info(reconcile=True)]))[0]

    async def status(self) -> Status:
        info, requests = await self.info(), await self._store.requests(self.id)
        pending = [request.pending() for request in requests]
        return Status(
            state=info.state,
            turns=info.turns,
            usage=info.usage,
            cost_usd=info.cost_usd,
            pending=pending,
            why=info.why,
        )

    async def begun(self) -> None:
        """Wait until a worker has recorded the run's start, fork or resume. An ended run returns at once."""
        await self._replies().begun()

    async def result(self) -> RunResult[Output]:
        """Wait for the run to end. Every ending is a result, a failure or a cancellation too."""
        failure = await self._connection.closed(self.id)
        info = await self._connection.reconcile(await self._store.info(self.id))
        result = await self._store.result(self.id) if info.seq else None
        # A workflow that was refused leaves the ending before it in the store.
        mine = self._execution == info.execution or not (self._execution or self._reopened)
        if result and (failure is None or mine or failure.kind not in _REFUSALS):
            return self._typed(result, info)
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

    async def turns(self) -> list[Turn]:
        """Each turn's tokens and cost, and why the cost jumped where it did."""
        return await self._store.turns(self.id)

    async def prompt(self, turn: int, *, attempt: int | None = None) -> RecordedPrompt:
        """What the model was given for a turn: at its last attempt, or at that one, counted from 1."""
        return await self._store.prompt(self.id, turn, attempt=attempt)

    async def diff(self, turn: int | None = None) -> Diff:
        """What the run has changed in its workspace so far, or what one turn did."""
        return await diff(self._store, self.id, turn)

    async def undo(
        self, turn: int | None = None, *, redo: bool = False, force: bool = False, by: str | None = None
    ) -> Undo:
        """Put the files that an ended run changed back as they were after `turn`, or at its start.

        Args:
            redo: Reverse the last undo instead.
            force: Also put back files that someone else has changed. A redo brings their version back.
        """
        if (await self.info()).state != "ended":
            raise RunLive(self.id)
        plan = await plan_undo(self._store, self.id, turn, redo=redo, force=force)
        return await plan.carry_out(by=by, via=self._connection.via)

    async def events(self, after: int = 0) -> AsyncIterator[Event]:
        """Each entry whose `seq` is above `after`, and the streamed text, until the run ends."""
        cursor = Cursor(self.id, after)
        async for info in self._polls():
            while events := await cursor.read(self._store):
                for event in events:
                    yield event
                if cursor.seq >= info.seq:
                    break

    def reply_events(
        self, message_id: str | None = None, *, since: int | None = None
    ) -> AsyncIterator[Event]:
        """The events of one reply from its start, until the model has answered or waits.

        That is the reply to the message with that id, or else to the one that `send` returned this handle
        for. Any other handle gives the run's latest reply, which may follow a decision or a sleep.
        With `since`, it is everything from the entry with that `seq` until the run has ended or waits now.
        """
        sent = self._sent if message_id in (None, self.message_id) else Sent(message_id or "")
        return self._replies().events(sent, since)

    async def reply(self, message_id: str | None = None) -> Answer[Output]:
        """Wait for the reply that `reply_events` streams."""
        text, result, event = "", None, None
        async for event in self.reply_events(message_id):
            if isinstance(event, e.Replied) and event.purpose in e.SPOKEN and not event.call_in_text:
                text = event.text or text
        if isinstance(event, e.Ended):
            result = self._typed(event.result, await self._store.info(self.id))
        elif event is None and (await self.info()).state == "ended":
            result = await self.result()
            if result.ok:
                why = "its workflow was closed first. Send it again."
                raise OutlastError(f'Run "{self.id}" never read the message, since {why}')
        requests = [OpenRequest.of(self._connection, each) for each in await self._store.requests(self.id)]
        return Answer(text, requests, result)

    async def messages(self, *, limit: int = 100, before: str | None = None) -> list[Message]:
        """The last messages, oldest first. For the page before those, give the first's `id` as `before`."""
        return await read_messages(self._store, self.id, limit, before)

    async def requests(self) -> AsyncIterator[OpenRequest]:
        """Each request as it opens, those already open first, until the run ends."""
        seen: set[str] = set()
        async for _ in self._polls():
            while new := [r for r in await self._store.requests(self.id) if r.request_id not in seen]:
                seen.add(new[0].request_id)
                yield OpenRequest.of(self._connection, new[0])

    async def decide(self, request_id: str, choice: Choice, **details: Unpack[DecisionDetails]) -> Ack:
        """Decide one of the run's open requests, and say whether this decision won."""
        return await self._connection.decide(self.id, request_id, choice, details)

    def _replies(self) -> Replies:
        # A message can reopen a run that the store shows as ended.
        polls = Run(self._connection, self.id, reopened=True)._polls
        queued = partial(may_have_queued, self._connection.client, self._store, self.id)
        return Replies(self._store, polls, self.id, queued)

    def _typed(self, result: RunResult, info: RunInfo) -> RunResult:
        return with_typed_output(
            result, self._output or getattr(self._connection.agents.get(info.agent), "output", None)
        )

    async def _signal(self, name: str, **fields: object) -> None:
        payload = SIGNALS[name].parse({"via": self._connection.via, **fields}, f'The "{name}" signal')
        try:
            await self._connection.signal(self.id, name, payload)
        except RunEnded:
            if name != "cancel":
                raise

    async def _read_info(self, *, reconcile: bool) -> RunInfo:
        info = await self._connection.info(self.id)
        if info.state == "ended" and self._reopened and self._execution != info.execution:
            # The ending is an earlier segment's, until a worker begins the one that this handle started.
            if await self._connection.is_open(self.id):
                return info.replace(state="working", outcome=None, ok=None, ended_at=None)
            return await self._store.info(self.id)
        return await self._connection.reconcile(info) if reconcile else info

    async def _polls(self) -> AsyncIterator[RunInfo]:
        """Yields again and again, the last time after the run has ended."""
        reconciled = time.monotonic()
        while True:
            if due := time.monotonic() - reconciled > _RECONCILE_SECONDS:
                reconciled = time.monotonic()
            yield (info := await self._read_info(reconcile=due))
            if info.state == "ended":
                return
            await asyncio.sleep(_POLL_SECONDS if info.state == "working" else _IDLE_POLL_SECONDS)
