"""The tool with which a model reads the parts of a result that it was not shown."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field

from outlast.base.errors import ToolError
from outlast.core.context.results import READ_TOOL, is_fenced

from .context import ToolContext
from .tool import tool

_AROUND = 200


@tool(name=READ_TOOL, read_only=True, private=False)
async def read_result(
    ctx: ToolContext, id: int, offset: Annotated[int, Field(ge=0)] = 0, search: str = ""
) -> str:
    """Read an earlier result that was shortened, from a character offset, or search it for exact text."""
    if ctx.recall is None or (found := await ctx.recall(id)) is None:
        raise ToolError(f"There is no result with the id {id}.")
    # A page of an untrusted result is a result too, and a part of it would lose its fence.
    found = replace(found, untrusted=found.untrusted or is_fenced(found.text))
    text, room = found.text, found.page_bytes
    if not search:
        page = text[offset : offset + room].encode()[:room].decode(errors="ignore")
        end = offset + len(page)
        more = f" Continue with offset={end}." if end < len(text) else ""
        return f"{found.show(page)}\n[Characters {min(offset, end)} to {end} of {len(text)}.{more}]"
    matches, at = list[str](), text.find(search, offset)
    while at >= 0 and room > 0:
        matches.append(
            f"At offset {at}: {text[max(0, at - _AROUND) : at + min(len(search), _AROUND) + _AROUND]}"
        )
        room -= len(matches[-1].encode())
        at = text.find(search, at + len(search) + _AROUND)
    more = f"\n[There are more matches. Continue with offset={at}.]" if at >= 0 else ""
    return found.show("\n---\n".join(matches)) + more if matches else "No matches."
