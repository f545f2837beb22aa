"""Following a run until it ends: showing it, putting its requests to a person, steering and cancelling it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any, TypeVar

from outlast.base.errors import InvalidInput
from outlast.cli.render.requests import how_to_decide, request_lines
from outlast.cli.terminal import BAR, err
from outlast.client import OpenRequest, Run
from outlast.core.log import entries as e
from outlast.core.policy.rules import Rule
from outlast.core.protocol.outcomes import RunResult
from outlast.core.protocol.requests import Request
from outlast.core.protocol.signals import DecisionDetails
from outlast.store import Store

from .feed import Feed
from .keyboard import at_terminal
from .prompt import Answer, Prompt
from .steering import Steering

T = TypeVar("T")

_POLL_SECONDS = 0.1
_COUNTED = ("reply", "no_reply", "join", "request", "decision")


class Follower:
    """Setting `interrupted` cancels the run. Without one, nothing here does. `by` is who the audit names.

    `save_rules` is given rules as they are remembered, so that a kill loses none, and all of them at the end.
    `wide` is as for `Prompt`.
    """

    def __init__(
        self,
        run: Run,
        store: Store,
        feed: Feed,
        *,
        by: str,
        interrupted: asyncio.Event | None,
        save_rules: Callable[[Sequence[Rule]], None] = lambda _: None,
        wide: bool = False,
    ) -> None:
        self.run, self.store, self.feed, self.by = run, store, feed, by
        self._interrupted, self._save_rules = interrupted, save_rules
        self._steering, self._wide = Steering(run, by), wide
        self._waiting: asyncio.Queue[Request] = asyncio.Queue()
        self._closed: dict[str, asyncio.Event] = {}
        self._subagent_requests: set[str] = set()

    async def follow(self, known: Callable[[], Awaitable[int]] | None = None) -> RunResult:
        """`known` gives the number of earlier entries, which are not shown."""
        try:
            await race(
                self._show_events(known),
                self._watch_subagent_requests(),
                self._watch_subagent_decisions(),
                self._take_requests(),
                self._steering.send(),
                self._cancel_when_interrupted(),
            )
        except BrokenPipeError:
            if self._interrupted:
                await self.run.cancel(by=self.by, reason="the command's output was closed")
                await self._result()
            raise
        return await self._result()

    async def answer(self, prompt: Prompt) -> Answer | None:
        """Show the request and get the person's answer. None leaves it to another terminal."""
        await self._steering.finish_typing()
        self.feed.notes.lines([[], *request_lines(prompt.request)])
        return await prompt.ask() if at_terminal() else None

    async def _result(self) -> RunResult:
        result = await self.run.result()
        self._save_rules(result.remembered)
        return result

    async def _show_events(self, known: Callable[[], Awaitable[int]] | None) -> None:
        after = await known() if known else 0
        for entry in await self.store.entries(self.run.id, kinds=_COUNTED) if after else ():
            if entry.seq <= after:
                self.feed.count(entry)
                self._track(entry)
        async for event in self.run.events(after):
            self._track(event)
            if isinstance(event, e.Requested):
                continue
            if isinstance(event, e.Decided):
                self._save_rules(event.remember)
            # The prompt itself says why its decision was refused.
            if not (isinstance(event, e.Ignored) and event.signal == "decide" and at_terminal()):
                self.feed.show(event)

    def _track(self, event: object) -> None:
        if isinstance(event, e.Requested):
            self._open(event.request)
        elif isinstance(event, e.Decided) and (closed := self._closed.pop(event.request_id, None)):
            closed.set()

    def _open(self, request: Request) -> None:
        self._closed[request.request_id] = asyncio.Event()
        self._waiting.put_nowait(request)

    async def _watch_subagent_requests(self) -> None:
        """A sub-agent's requests and decisions are in its own record, so the run's events have neither."""
        async for request in self.run.requests():
            if request.run_id != self.run.id:
                self._subagent_requests.add(request.request_id)
                self._open(request)
        await asyncio.Future()

    async def _watch_subagent_decisions(self) -> None:
        while True:
            for request_id in list(self._subagent_requests):
                if (found := await self.store.request(request_id)) and (decided := found[1]):
                    self._subagent_requests.remove(request_id)
                    self._save_rules(decided.remember)
                    self._track(decided)
                    self.feed.show(decided)
            await asyncio.sleep(_POLL_SECONDS)

    async def _take_requests(self) -> None:
        while True:
            request = await race(self._waiting.get(), self._steering.listen())
            if closed := self._closed.get(request.request_id):
                await race(closed.wait(), self._ask_and_decide(request, closed))

    async def _ask_and_decide(self, request: Request, closed: asyncio.Event) -> None:
        prompt = Prompt(request, self._steering.finish_typing, wide=self._wide)
        answer = await self.answer(prompt)
        while answer and (refusal := await self._send(request, answer)):
            self.feed.notes.lines([[("Not accepted", "bold yellow")], [BAR, refusal]])
            answer = await prompt.ask()
        if answer:
            # The next prompt waits until this decision has been printed.
            await closed.wait()
        else:
            self.feed.notes.lines(
                [*how_to_decide(request), [("Waiting for a decision from elsewhere.", "dim")]]
            )

    async def _send(self, request: Request, answer: Answer) -> str | None:
        """Why the answer was refused, if the request is still open."""
        details: DecisionDetails = {**answer.details, "by": self.by}
        decide = (
            request.decide
            if isinstance(request, OpenRequest)
            else partial(self.run.decide, request.request_id)
        )
        try:
            ack = await decide(answer.choice, **details)
        except InvalidInput as error:
            return str(error)
        if ack.accepted and not ack.open_request:
            return None
        if not (ack.accepted or ack.queued) and any(
            r.request_id == request.request_id for r in (await self.run.status()).pending
        ):
            return ack.reason
        self.feed.notes.line((ack.reason or "", "yellow"))
        return None

    async def _cancel_when_interrupted(self) -> None:
        await (self._interrupted or asyncio.Event()).wait()
        err.lines([[], [("Cancelling. Interrupt again to leave at once.", "yellow")]])
        await self.run.cancel(by=self.by, reason="interrupted")
        await asyncio.Future()


async def race(*work: Coroutine[Any, Any, T]) -> T:
    """Wait for the first to return or raise, and cancel the rest."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    results = [task.result() for task in tasks if task in done]
    return results[0]
