"""What a model was given for a turn, rebuilt from the record alone.

The messages are the fold of the entries before the call. The call's entry names the rest by digest.
"""

import json
from collections.abc import Callable, Iterable

from pydantic import Field, JsonValue

from outlast.base.errors import InvalidInput
from outlast.base.records import Record
from outlast.base.redaction import HIDDEN
from outlast.core.context.messages import Message, Prompt, ToolSpec

from . import entries as e
from .state import RunState

_UNRECORDED = "The release that made this call did not record its instructions, tools, settings or version."
_MAYBE_SQUEEZED = "It may have shortened these messages to fit the budget or the window."
_HIDES = f"What may be a credential was sent, and is {HIDDEN} here."


class CallSettings(Record):
    """The model's settings that shape a request, and the options of its `Prompt`."""

    temperature: float | None = None
    reasoning_effort: str | None = None
    body: dict[str, JsonValue] = Field(default_factory=dict)
    forbid_tools: bool = False
    loads_tools: bool = False
    output_schema: dict[str, JsonValue] | None = None
    schema_over_tools: bool = False


class RecordedPrompt(Record):
    """One model call, in no provider's format. What the record lacks is None, and `notes` says why.

    Attributes:
        attempt: Which of the turn's `attempts` this is, from 1.
        seq: The call's entry.
        forced: It asks for the last answer of a run that has run out.
        max_output_tokens: The longest reply allowed. Where `settings` are known, None means no limit.
    """

    turn: int
    attempt: int
    attempts: int
    seq: int
    forced: bool
    agent: str
    version: str | None
    model: str
    max_output_tokens: int | None
    settings: CallSettings | None = None
    instructions: str | None = None
    tools: list[ToolSpec] | None = None
    messages: list[Message]
    notes: list[str]

    def as_prompt(self) -> Prompt:
        """What a `Model` takes, to make the call again."""
        if self.instructions is None or self.tools is None or self.settings is None:
            raise InvalidInput(f"Turn {self.turn} cannot be sent again. {' '.join(self.notes)}")
        options = self.settings.model_dump(exclude={"temperature", "reasoning_effort", "body"})
        return Prompt(
            instructions=self.instructions,
            messages=self.messages,
            tools=self.tools,
            max_output_tokens=self.max_output_tokens,
            **options,
        )


def turn_served(entry: e.ModelCalled | e.Replied | e.ModelFailed) -> int:
    """A summary or a forced answer is filed under the last turn, but is made for the next."""
    return entry.turn + (entry.purpose != "turn")


def read_part(name: str, stored: str) -> JsonValue:
    """One of `Setup.parts`, from its stored text."""
    return stored if name == "instructions" else json.loads(stored)


def rebuild(
    record: Iterable[tuple[e.Entry, RunState]], turn: int, attempt: int | None, load: Callable[[str], str]
) -> RecordedPrompt:
    """`record` gives each entry with the state that it leads to, and `load` the text that has a digest."""
    found, attempts, last = None, 0, 0
    for entry, state in record:
        if not (isinstance(entry, e.ModelCalled) and entry.purpose in e.SPOKEN):
            continue
        if (last := turn_served(entry)) > turn >= 1:
            break
        attempts += last == turn
        if last == turn and attempt in (None, attempts):
            found = entry, state.agent, state.transcript.view()
    if not attempts:
        have = f"Choose a turn from 1 to {last}." if last else "It has not called its model."
        raise InvalidInput(f"The run has no prompt for turn {turn}. {have}")
    if found is None:
        raise InvalidInput(f"Turn {turn} has no attempt {attempt}. Choose one from 1 to {attempts}.")
    call, agent, messages = found
    forced, setup = call.purpose == "forced_answer", call.setup
    parts = {name: read_part(name, load(key)) for name, key in setup.parts.items()} if setup else {}
    return RecordedPrompt.model_validate(
        {
            "turn": turn,
            "attempt": attempt or attempts,
            "attempts": attempts,
            "seq": call.seq,
            "forced": forced,
            "agent": agent,
            "version": call.version,
            "model": call.model,
            "max_output_tokens": call.max_output_tokens,
            "messages": call.squeeze.apply(messages) if call.squeeze else messages,
            "notes": [_HIDES] * setup.hides if setup else [_UNRECORDED, *[_MAYBE_SQUEEZED] * forced],
            **parts,
        }
    )
