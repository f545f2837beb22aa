"""What a model was given."""

from collections.abc import Iterator

from outlast.core.log.prompts import RecordedPrompt
from outlast.explanations import describe_prompt

from ..terminal import Line, quoted


def prompt_lines(prompt: RecordedPrompt) -> Iterator[Line]:
    head, *parts = describe_prompt(prompt)
    yield [(head.word, "bold"), f"  {head.headline}"]
    yield from ([(note, "yellow")] for note in prompt.notes)
    for part in parts:
        yield []
        yield [(part.word, "cyan"), f"  {part.headline}" if part.headline else ""]
        yield from quoted(part.body) if part.body else ()
