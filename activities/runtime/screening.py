"""Putting what people send through the `on_input` hooks, before any of it is on record."""

import json
from dataclasses import dataclass, replace
from typing import TypeVar, cast

from pydantic import JsonValue

from outlast.base.errors import InvalidInput
from outlast.base.media import Media
from outlast.core.log.state import RunState
from outlast.core.protocol.chat import Message
from outlast.core.protocol.inputs import RunInput
from outlast.core.protocol.signals import Decision, Signed, Steer
from outlast.hooks import Blocked
from outlast.store.payloads import is_sealed
from outlast.toolkit.context import ToolContext

from .agents import UnknownAgent
from .attempts import Attempt
from .hooks import RunHooks

T = TypeVar("T", bound=RunInput | Signed)

REMOVED = "[removed]"
_EDIT = "The hooks would change this edit, so it cannot be put on record. Leave out what they remove."


@dataclass(frozen=True, slots=True)
class Screen:
    """`asked` has the arguments that the model gave, when a decision edits them."""

    hooks: RunHooks
    ctx: ToolContext
    asked: JsonValue = None

    async def apply(self, given: T) -> tuple[T, str | None]:
        """What to use, and why it was blocked if it was. All that is left then is a history that passed."""
        if not self.hooks.has("on_input"):
            return given, None
        passed: dict[str, object] = {}
        try:
            if not isinstance(given, RunInput):
                return cast(T, await self._signal(given)), None
            # No later message can import it.
            passed["history"] = await self._history(given)
            return cast(T, (await self._task(given)).replace(**passed)), None
        except Blocked as blocked:
            return cast(T, emptied(given).replace(**passed)), blocked.reason

    async def _signal(self, given: Signed) -> Signed:
        if given.reason:
            given = given.replace(reason=await self._reason(given.reason))
        if isinstance(given, Steer | Decision) and given.text:
            given = given.replace(text=await self._text(given.text))
        if isinstance(given, Steer) and given.input:
            # Its text is the message's, which is screened once.
            history, rest = await self._history(given.input), await self._task(given.input.replace(task=""))
            return given.replace(input=rest.replace(task=given.text, history=history))
        if isinstance(given, Decision):
            # A redacted edit would be a call that nobody has approved.
            for text in _texts(given.arguments) - _texts(self.asked):
                if await self._text(text) != text:
                    raise Blocked(_EDIT)
        return given

    async def _history(self, given: RunInput) -> tuple[Message, ...]:
        history = [
            said.replace(text=await self._text(said.text), attachments=await self._files(said.attachments))
            for said in given.history
        ]
        return tuple(history)

    async def _task(self, given: RunInput) -> RunInput:
        task, attachments = await self._text(given.task), await self._files(given.attachments)
        return given.replace(task=task, attachments=attachments)

    async def _text(self, text: str) -> str:
        screened = await self.hooks.screen("on_input", self.ctx, text)
        return screened if screened.strip() or not text.strip() else REMOVED

    async def _reason(self, text: str) -> str:
        """A denial or a cancel stands even when its reason is blocked."""
        try:
            return await self._text(text)
        except Blocked:
            return REMOVED

    async def _files(self, files: tuple[Media, ...]) -> tuple[Media, ...]:
        return await self.hooks.screen_files("on_input", self.ctx, files)


async def screen_signal(
    attempt: Attempt, given: Signed, *, was_sealed: bool
) -> tuple[Signed, str | None] | None:
    """As `Screen.apply`, or None when it has nothing for any hook.

    Raises `InvalidInput` on a worker that lacks the hooks, since a retry would hold up every later signal.
    """

    def look(state: RunState) -> tuple[bool, bool]:
        agents = attempt.worker.agents
        lacking = was_sealed and state.agent not in agents
        hooked = state.segment.started.screened or lacking or agents.have_hook("on_input", state.agents)
        return hooked, isinstance(given, Steer) and given.message_id in state.message_ids

    hooked, repeated = await attempt.peek(look) if given.has_text else (False, False)
    if not hooked:
        return None
    if repeated:
        return emptied(given), None
    try:
        run = await attempt.peek(attempt.run_context)
    except UnknownAgent as outage:
        if isinstance(given, Steer | Decision):
            raise InvalidInput(f"Its hooks could not be run. {outage.message}") from None
        return emptied(given), None
    if isinstance(given, Steer) and given.input and given.input.context is not None:
        run = replace(run, context=given.input.context)
    edits = (
        isinstance(given, Decision) and given.arguments and await run.worker.store.request(given.request_id)
    )
    return await Screen(run.hooks, run.tool_context(), edits[0].arguments if edits else None).apply(given)


def sealed(payload: str | None) -> bool:
    """Whether a step's payload came sealed."""
    return is_sealed(json.loads(payload or "null"))


def emptied(given: T) -> T:
    """With none of its text."""
    left: dict[str, object] = {name: REMOVED for name in ("task", "text", "reason") if vars(given).get(name)}
    if isinstance(given, RunInput):
        left |= {"images": (), "attachments": (), "history": ()}
    elif isinstance(given, Steer):
        left["input"] = given.input and emptied(given.input)
    elif isinstance(given, Decision):
        left["arguments"] = None
    return cast(T, given.replace(**left))


def _texts(value: JsonValue) -> set[str]:
    """The names, strings and numbers in a value."""
    if isinstance(value, dict | list):
        return set[str]().union(*map(_texts, [*value, *value.values()] if isinstance(value, dict) else value))
    return set() if value is None or isinstance(value, bool) else {str(value)}
