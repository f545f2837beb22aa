"""Running a run's hooks. They fail closed: whatever goes wrong in one counts as `Blocked`."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from outlast.base.limits import MAX_TEXT
from outlast.base.media import Media
from outlast.base.text import clip, scrub
from outlast.hooks import EVENTS, Blocked, HookCall
from outlast.toolkit.context import ToolContext
from outlast.toolkit.logs import redacted_logs
from outlast.toolkit.threads import call_function

from .worker import WorkerContext

_SECONDS = 30
_MAX_NAME = 255
_BELOW = ("on_input", "on_call", "on_result")
logger = logging.getLogger("outlast")


@dataclass(frozen=True, slots=True)
class RunHooks:
    """The methods of a run's hooks, by event. `agents` are those that have had it or a run above it."""

    worker: WorkerContext
    methods: dict[str, list[Callable[..., Any]]]
    agents: tuple[str, ...] = ()

    @classmethod
    def of(cls, worker: WorkerContext, agents: Sequence[str], above: Sequence[str] = ()) -> Self:
        """Those of each agent that has had the run.

        The agents `above` a sub-agent see its calls too, and what people tell it.
        """
        own, inherited = (
            [hook for name in names for hook in worker.agents[name].hooks] for names in (agents, above)
        )
        methods = {}
        for event in EVENTS if own or inherited else ():
            hooks = {id(hook): hook for hook in (*own, *(inherited if event in _BELOW else ()))}.values()
            methods[event] = [getattr(hook, event) for hook in hooks if hasattr(hook, event)]
        return cls(worker, methods, (*agents, *above))

    def for_questions(self) -> Self:
        """A sub-agent's question or plan goes straight to a person, so it is the output of all above it."""
        return self.of(self.worker, self.agents)

    def has(self, event: str) -> bool:
        return bool(self.methods.get(event))

    async def tell(self, event: str, ctx: ToolContext, *args: object) -> None:
        for method in self.methods.get(event, ()):
            await self._call(event, method, ctx, *args)

    async def screen(self, event: str, ctx: ToolContext, text: str, *before: object) -> str:
        """The text as the last hook leaves it."""
        for method in self.methods.get(event, ()) if text else ():
            given = await self._call(event, method, ctx, *before, text)
            if not isinstance(given, str) or len(given) > MAX_TEXT:
                raise Blocked(f"{_name(event, method)} must return the text to use.")
            text = scrub(given)
        return text

    async def shown(self, ctx: ToolContext, call: HookCall, text: str) -> str:
        """Text from a tool or a check as `on_result` leaves it, or else why it is withheld."""
        try:
            return await self.screen("on_result", ctx, text, call)
        except Blocked as blocked:
            return f"The text is withheld: {blocked.reason}"

    async def screen_files(
        self, event: str, ctx: ToolContext, files: Iterable[Media], *before: object
    ) -> tuple[Media, ...]:
        """A file's name is text to a hook, and so is any content that is not binary."""

        async def screened(file: Media) -> Media:
            content = file.text or _legible(file)
            if (text := await self.screen(event, ctx, content, *before)) != content:
                file = file.replace(data=text.encode())
            if file.name and (name := await self.screen(event, ctx, file.name, *before)) != file.name:
                file = file.replace(name=name[:_MAX_NAME])
            return file

        return tuple([await screened(each) for each in files])

    async def _call(self, event: str, method: Callable[..., Any], ctx: ToolContext, *args: object) -> Any:
        with redacted_logs(ctx.redactor):
            task = asyncio.ensure_future(call_function(method, ctx, *args))
            try:
                return await self.worker.steps.within(task, _SECONDS)
            except Blocked as blocked:
                raise Blocked(clip(ctx.redactor.error(scrub(blocked.reason)), 4000)) from None
            except Exception as error:
                # The error's message may quote what the hook was to remove, so only the log has it.
                logger.exception('%s raised in run "%s".', _name(event, method), ctx.run_id)
                raise Blocked(f"{_name(event, method)} raised {type(error).__name__}.") from None
            finally:
                task.cancel()


def _legible(file: Media) -> str:
    """Text of another type or encoding is kept from the model, but it is stored."""
    binary = file.is_image or file.is_pdf or b"\0" in file.data
    return "" if binary else file.data.decode(errors="replace")


def _name(event: str, method: Callable[..., Any]) -> str:
    owner = getattr(method, "__self__", None)
    return f"The hook {f'{type(owner).__name__}.' if owner else ''}{event}"
