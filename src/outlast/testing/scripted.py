"""A model that follows a script."""

import asyncio
import inspect
import re
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from pydantic_core import to_json

from outlast.base.errors import InvalidInput
from outlast.core.context.messages import AssistantMessage, Call, Echo, Prompt, Reply, UserMessage, size_of
from outlast.core.spending.usage import Prices, Usage
from outlast.models.protocol import ModelError, Stream
from outlast.toolkit.tool import Tool, tool

Line: TypeAlias = str | Reply | ModelError | Sequence["Line"] | Callable[[Prompt], Any]

_VENDOR = "scripted"
_BYTES_A_TOKEN = 4
_FREE = Prices(input=0, output=0)


def say(answer: Any, /, *calls: Reply) -> Reply:
    """A reply of text, with any `call`s. Anything but a string is said as JSON, for a typed answer."""
    return _join([Reply(text=answer if isinstance(answer, str) else _json(answer)), *calls])


def call(tool: Any, /, **arguments: Any) -> Reply:
    """A reply that calls a tool, given as itself or by name."""
    return Reply(calls=(Call(id="", name=tool_name(tool), arguments=_json(arguments)),), stop="tool_use")


def tool_name(given: Any) -> str:
    return given if isinstance(given, str) else (given if isinstance(given, Tool) else tool(given)).name


class ScriptedModel:
    """Gives its replies in order, one a turn.

    It finds its place from the transcript, so one model serves many runs, and any worker can take a turn.

    Args:
        replies: Each is text, a `say`, a `call`, a list of those for one turn, a `ModelError` to raise,
            or a function of the `Prompt` that returns one of them.
        then: The reply to every turn after those. Unset: the run fails, and says that the script ran out.
        aside: The reply to a call outside the conversation: a summary, a review or a judge.
        delay: Seconds between the words that it streams.

    Attributes:
        prompts: Every prompt that it was given in this process.
    """

    def __init__(
        self,
        *replies: Line,
        then: Line | None = None,
        aside: Line = "A summary of the work so far.",
        name: str = "scripted:model",
        prices: Prices | None = _FREE,
        context_window: int | None = None,
        delay: float = 0,
    ) -> None:
        for line in (*replies, aside, then or ""):
            _check(line)
        self.name, self.context_window = name, context_window
        self.prompts: list[Prompt] = []
        self._replies, self._then, self._aside, self._prices, self._delay = (
            replies,
            then,
            aside,
            prices,
            delay,
        )

    def prices(self, input_tokens: int) -> Prices | None:
        return self._prices

    async def complete(self, prompt: Prompt, stream: Stream) -> Reply:
        self.prompts.append(prompt)
        turn = _turns_taken(prompt)
        reply = await _read(self._line(prompt, turn), prompt)
        stream.begin()
        for word in re.findall(r"\S+\s*|\s+", reply.text):
            stream.text(word)
            await asyncio.sleep(self._delay)
        calls = tuple(
            each.replace(id=each.id or f"call_{turn + 1}_{at}")
            for at, each in enumerate(() if prompt.forbid_tools else reply.calls, 1)
        )
        read = len(prompt.instructions) + size_of(prompt.messages) + sum(spec.size for spec in prompt.tools)
        written = size_of([AssistantMessage(text=reply.text, calls=calls)])
        usage = reply.usage or Usage(
            input_tokens=read // _BYTES_A_TOKEN, output_tokens=written // _BYTES_A_TOKEN
        )
        stream.usage(usage)
        stop = "end" if reply.stop == "tool_use" and not calls else reply.stop
        # The echo keeps the place when compaction has dropped earlier replies.
        echo = Echo(vendor=_VENDOR, data=turn + 1)
        return reply.replace(calls=calls, usage=usage, stop=stop, echo=echo)

    def _line(self, prompt: Prompt, turn: int) -> Line:
        if not any(isinstance(each, UserMessage) and each.origin == "task" for each in prompt.messages):
            return self._aside
        if turn < len(self._replies):
            return self._replies[turn]
        if self._then is None:
            raise ModelError(
                "bad_request",
                f'The script of "{self.name}" ran out at reply {turn + 1}. Add one, or give it `then=`. '
                f"The last message was: {prompt.messages[-1].text[:500]}",
            )
        return self._then


def _turns_taken(prompt: Prompt) -> int:
    taken = 0
    for message in prompt.messages:
        if isinstance(message, AssistantMessage):
            mark = message.echo.data if message.echo and message.echo.vendor == _VENDOR else None
            taken = mark if isinstance(mark, int) else taken + 1
    return taken


def _check(line: object) -> None:
    if isinstance(line, list | tuple):
        for part in line:
            _check(part)
    elif not (isinstance(line, str | Reply | ModelError) or callable(line)):
        raise InvalidInput(f"A script cannot hold {line!r}. Use text, say(...), call(...) or a function.")


async def _read(line: Line, prompt: Prompt) -> Reply:
    _check(line)
    if isinstance(line, ModelError):
        raise line
    if isinstance(line, str):
        return say(line)
    if isinstance(line, Reply):
        return line
    if callable(line):
        given = line(prompt)
        return await _read(await given if inspect.isawaitable(given) else given, prompt)
    return _join([await _read(part, prompt) for part in line])


def _join(parts: Sequence[Reply]) -> Reply:
    calls = tuple(each for part in parts for each in part.calls)
    return Reply(text="".join(part.text for part in parts), calls=calls, stop="tool_use" if calls else "end")


def _json(value: Any) -> str:
    return to_json(value, by_alias=True).decode()
