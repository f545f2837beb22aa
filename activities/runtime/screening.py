"""Putting what people send through the `on_input` hooks, before any of it is on record."""

from dataclasses import dataclass, replace
from typing import TypeVar

from outlast.base.errors import InvalidInput
from outlast.base.media import Media
from outlast.core.log.state import RunState
from outlast.core.protocol.inputs import RunInput
from outlast.core.protocol.signals import Decision, Steer
from outlast.hooks import Blocked
from outlast.toolkit.context import ToolContext

from .agents import UnknownAgent
from .attempts import Attempt
from .hooks import RunHooks

T = TypeVar("T", RunInput, Steer, Decision)

REMOVED = "[removed]"


@dataclass(frozen=True, slots=True)
class Screen:
    hooks: RunHooks
    ctx: ToolContext

    async def apply(self, given: T) -> tuple[T, str | None]:
        """What to use, and why it was blocked if it was. Nothing is left of one that was."""
        if not self.hooks.has("on_input"):
            return given, None
        if isinstance(given, Decision) and given.reason:
            given = given.replace(reason=await self._reason(given.reason))
        try:
            if isinstance(given, RunInput):
                return await self._input(given), None
            text = given.text and await self._text(given.text)
            if isinstance(given, Steer) and given.input:
                # Its text is the message's, which is screened once.
                rest = await self._input(given.input.replace(task=""))
                return given.replace(text=text, input=rest.replace(task=text)), None
            return given.replace(text=text), None
        except Blocked as blocked:
            return emptied(given), blocked.reason

    async def _input(self, given: RunInput) -> RunInput:
        history = [
            said.replace(text=await self._text(said.text), attachments=await self._files(said.attachments))
            for said in given.history
        ]
        task, attachments = await self._text(given.task), await self._files(given.attachments)
        return given.replace(task=task, attachments=attachments, history=tuple(history))

    async def _text(self, text: str) -> str:
        screened = await self.hooks.screen("on_input", self.ctx, text)
        return screened if screened.strip() or not text.strip() else REMOVED

    async def _reason(self, text: str) -> str:
        """A denial stands even when its reason is blocked."""
        try:
            return await self._text(text)
        except Blocked:
            return REMOVED

    async def _files(self, files: tuple[Media, ...]) -> tuple[Media, ...]:
        return await self.hooks.screen_files("on_input", self.ctx, files)


async def screen_signal(attempt: Attempt, given: Steer | Decision) -> tuple[Steer | Decision, str | None]:
    def look(state: RunState) -> tuple[bool, bool]:
        hooked = state.segment.started.screened or attempt.worker.agents.have_hook("on_input", state.agents)
        return hooked, isinstance(given, Steer) and given.message_id in state.message_ids

    hooked, repeated = await attempt.peek(look)
    if not (hooked and (given.text or given.reason)):
        return given, None
    try:
        run = await attempt.peek(attempt.run_context)
    except UnknownAgent as outage:
        # A retry would hold up every signal behind this one.
        raise InvalidInput(f"Its hooks could not be run. {outage.message}") from None
    if isinstance(given, Decision):
        return await Screen(run.hooks, run.tool_context()).apply(given)
    if repeated:
        return emptied(given), None
    if given.input and given.input.context is not None:
        run = replace(run, context=given.input.context)
    return await Screen(run.hooks, run.tool_context()).apply(given)


def emptied(given: T) -> T:
    if isinstance(given, RunInput):
        return given.replace(task=REMOVED, images=(), attachments=(), history=())
    if isinstance(given, Steer):
        return given.replace(text=REMOVED, input=given.input and emptied(given.input))
    return given.replace(text=REMOVED)
