"""A person's changes to a call's arguments."""

import asyncio
import json
import os
import shlex
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

from pydantic import JsonValue

from outlast.base.errors import InvalidInput
from outlast.base.text import clip
from outlast.cli.terminal import visible
from outlast.core.replies.calls import read_arguments

Arguments: TypeAlias = dict[str, JsonValue]


def read_edit(text: str) -> Arguments:
    if not text.strip():
        raise InvalidInput("The edited arguments are empty. For a call with none, write {}.")
    return read_arguments(text)


def with_values(arguments: Arguments, pairs: Iterable[str]) -> Arguments:
    """Apply each `KEY=VALUE`. It is text where the argument is text or it is not JSON."""
    changed = dict(arguments)
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not key or not equals:
            raise InvalidInput(f'"{clip(pair, 80)}" is not written KEY=VALUE.')
        changed[key] = value if isinstance(arguments.get(key), str) else _json_or_text(value)
    return changed


def as_text(arguments: Arguments) -> str:
    """JSON with nothing hidden in it, since an editor shows bidirectional text as such."""
    return visible(json.dumps(arguments, indent=2, ensure_ascii=False), keep="\n") + "\n"


async def in_editor(text: str) -> str:
    """Let the person change the text in their editor, which is closed if the request is decided meanwhile."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR")
    if not editor:
        raise InvalidInput("Set EDITOR to use an editor, or edit here: e KEY=VALUE, or e {JSON}.")
    with tempfile.TemporaryDirectory(prefix="outlast-") as folder:
        file = Path(folder, "arguments.json")
        file.write_text(text, encoding="utf-8")
        try:
            process = await asyncio.create_subprocess_exec(*shlex.split(editor), file)
            try:
                if await process.wait():
                    raise InvalidInput(f"The editor exited with {process.returncode}, so nothing is changed.")
            finally:
                if process.returncode is None:
                    process.terminate()
                    await process.wait()
            return file.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError, ValueError) as error:
            raise InvalidInput(f'Cannot edit with "{editor}": {error}') from None


def _json_or_text(value: str) -> JsonValue:
    try:
        (found,) = read_arguments(f'{{"value": {value}}}').values()
    except (InvalidInput, ValueError):
        return value
    return found
