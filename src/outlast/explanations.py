"""The wording of a turn's figures and of its prompt, for the command line and the console alike."""

import json
from collections.abc import Iterable

from pydantic import JsonValue

from .base.media import Media
from .core.context.messages import AssistantMessage, Message, ResultMessage
from .core.log import entries as e
from .core.log.prompts import RecordedPrompt
from .core.log.turns import Cause, Turn
from .presentation import Display, Tone, count, display, duration, money

_UNEXPLAINED = "The record shows no single cause."
_ORIGINS = {"task": "the task", "person": "", "runtime": "from the runtime", "summary": "a summary"}


def describe_turn(turn: Turn) -> Display:
    """`text` says what changed since the turn before, and why the cost jumped."""
    usage, cost = turn.usage, money(turn.cost_usd)
    cached = f"{usage.cache_read_tokens:,} cached" if usage.cache_read_tokens else "none cached"
    used = f"{count(usage.input_tokens, 'token')} in ({cached}), {usage.output_tokens:,} out, {cost}"
    if not turn.usage_complete:
        used = f"at least {used}" if usage.total else "usage unknown"
    lines = [f"Changed since the turn before: {', '.join(turn.changed)}."] if turn.changed else []
    if turn.jumped:
        lines.append(f"The cost jumped. {' '.join(map(_why, turn.causes)) or _UNEXPLAINED}")
    headline = f"{'the forced answer, ' * turn.forced}{used}"
    return display(f"turn {turn.turn:,}", "warn" if turn.jumped else "plain", headline, "\n".join(lines))


def _why(cause: Cause) -> str:
    tokens, names = count(cause.tokens, "token"), " and ".join(cause.names)
    missed, waited = f"{tokens} missed the cache", duration(cause.seconds or 0)
    return {
        "model": f"The turn before ran on {names}.",
        "retries": f"Tries that failed used {tokens}.",
        "compaction": f"A compaction's summary used {tokens}.",
        "judge": f"A second opinion used {tokens}.",
        "prefix": f"{missed}, as the {names.replace('messages', 'compacted messages')} had changed.",
        "wait": f"{missed}, which probably expired in the {waited} since the last call.",
        "cache_miss": f"{missed}, and the record does not show why.",
        "result": f"The prompt grew by {tokens}, mostly with what {names} returned.",
        "growth": f"The prompt grew by {tokens}.",
        "reply": f"The reply was long, at {tokens}.",
    }[cause.kind]


def describe_prompt(prompt: RecordedPrompt) -> list[Display]:
    """A heading, then the parts that are known, then each message."""
    limit = prompt.max_output_tokens
    facts = [
        prompt.forced and "the forced answer",
        prompt.attempts > 1 and f"attempt {prompt.attempt} of {prompt.attempts}",
        f"{prompt.agent} on {prompt.model}",
        f"version {prompt.version or 'unknown'}",
        limit and f"a reply of up to {count(limit, 'token')}",
    ]
    head = display(
        f"Turn {prompt.turn:,}", "plain", ", ".join(each for each in facts if isinstance(each, str))
    )
    known = prompt.model_dump(mode="json", include={"instructions", "tools", "settings"})
    parts = [describe_part(name, value) for name, value in known.items() if value is not None]
    return [head, *parts, *map(_describe_message, prompt.messages)]


def describe_part(name: str, value: JsonValue) -> Display:
    """Instructions, tools or settings."""
    if isinstance(value, dict):
        value = {key: each for key, each in value.items() if each is not False and each not in (None, {})}
    if not value:
        return display(name, "plain", "the defaults" if name == "settings" else "none")
    if isinstance(value, str):
        return display(name, "plain", text=value)
    rows = value if isinstance(value, list) else [value]
    code = "\n".join(json.dumps(row, ensure_ascii=False) for row in rows)
    return display(name, "plain", count(len(value), "tool") if isinstance(value, list) else "", code=code)


def describe_inputs(entry: e.Entry) -> list[Display]:
    """The imported messages and the files that come with a task or a message."""
    if isinstance(entry, e.Steered):
        return _describe_files(entry.attachments)
    if not isinstance(entry, e.Started):
        return []
    shown = _describe_files((*entry.images, *entry.attachments))
    for said in entry.history:
        shown += [display("imported", "plain", said.role, said.text), *_describe_files(said.attachments)]
    return shown


def _describe_files(files: Iterable[Media]) -> list[Display]:
    return [display("file", "plain", code=each.in_words()) for each in files]


def _describe_message(message: Message) -> Display:
    if isinstance(message, AssistantMessage):
        calls = "\n".join(f"{call.id}: {call.name} {call.arguments}" for call in message.calls)
        echo = "with the provider's own reasoning" if message.echo else ""
        return display("assistant", "info", echo, message.text, code=calls)
    files = [each.in_words() for each in (*message.images, *message.documents)]
    if isinstance(message, ResultMessage):
        tone: Tone = "bad" if message.is_error else "good"
        return display("tool", tone, message.call_id, code="\n".join([message.text, *files]))
    return display("user", "plain", _ORIGINS[message.origin], message.text, code="\n".join(files))
