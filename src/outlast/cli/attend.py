"""Staying with a run until it ends: showing it, putting its requests to a person, and cancelling it."""

import asyncio
from collections.abc import Callable, Coroutine, Sequence
from typing import Any

from outlast.client import Run
from outlast.core import entries as e
from outlast.core.errors import InvalidInput
from outlast.core.outcomes import RunResult
from outlast.core.requests import Request
from outlast.core.rules import Rule

from .asking import Answer, Prompt, at_terminal
from .feed import Feed
from .render.requests import how_to_decide, request_lines
from .terminal import BAR, err


class Attendant:
    """Setting `interrupted` cancels the run. `by` is who the audit names.

    `keep` is given rules as they are remembered, so that a kill loses none, and all of them at the end.
    """

    def __init__(
        self,
        run: Run,
        feed: Feed,
        *,
        by: str,
        interrupted: asyncio.Event,
        keep: Callable[[Sequence[Rule]], None] = lambda _: None,
    ) -> None:
        self.run, self.feed, self.by = run, feed, by
        self._interrupted, self._keep = interrupted, keep
        self._waiting: asyncio.Queue[Request] = asyncio.Queue()
        self._closed: dict[str, asyncio.Event] = {}

    async def attend(self) -> RunResult:
        try:
            await race(self._follow(), self._take_requests(), self._cancel_when_interrupted())
        except BrokenPipeError:
            await self.run.cancel(by=self.by, reason="the command's output was closed")
            await self._result()
            raise
        return await self._result()

    async def answer(self, prompt: Prompt) -> Answer | None:
        """Show the request and get the person's answer. None leaves it to another terminal."""
        self.feed.notes.lines([[], *request_lines(prompt.request)])
        return await prompt.ask() if at_terminal() else None

    async def _result(self) -> RunResult:
        result = await self.run.result()
        self._keep(result.remembered)
        return result

    async def _follow(self) -> None:
        async for event in self.run.events():
            if isinstance(event, e.Requested):
                self._closed[event.request.request_id] = asyncio.Event()
                self._waiting.put_nowait(event.request)
                continue
            if isinstance(event, e.Decided) and event.request_id in self._closed:
                self._keep(event.remember)
                self._closed.pop(event.request_id).set()
            # The prompt itself says why its decision was refused.
            if not (isinstance(event, e.Ignored) and event.signal == "decide" and at_terminal()):
                self.feed.show(event)

    async def _take_requests(self) -> None:
        while True:
            request = await self._waiting.get()
            if closed := self._closed.get(request.request_id):
                await race(closed.wait(), self._settle(request, closed))

    async def _settle(self, request: Request, closed: asyncio.Event) -> None:
        prompt = Prompt(request)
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
        try:
            ack = await self.run.decide(request.request_id, answer.choice, by=self.by, **answer.details)
        except InvalidInput as error:
            return str(error)
        if ack.accepted:
            return None
        if not ack.queued and any(
            r.request_id == request.request_id for r in (await self.run.status()).pending
        ):
            return ack.reason
        self.feed.notes.line((ack.reason or "", "yellow"))
        return None

    async def _cancel_when_interrupted(self) -> None:
        await self._interrupted.wait()
        err.lines([[], [("Cancelling. Interrupt again to leave at once.", "yellow")]])
        await self.run.cancel(by=self.by, reason="interrupted")
        await asyncio.Future()


async def race(*work: Coroutine[Any, Any, object]) -> None:
    """Wait for the first to return or raise, and cancel the rest."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for task in done:
        task.result()
