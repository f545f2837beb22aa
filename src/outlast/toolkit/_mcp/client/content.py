"""A server's result as a tool's: text, and `Media` for what is binary."""

import base64
import json
from contextlib import suppress

import mcp.types as types

from outlast.base.errors import ToolError
from outlast.base.media import MAX_MEDIA, Media
from outlast.base.redaction import Redactor
from outlast.toolkit.results import render


def read_result(result: types.CallToolResult, redactor: Redactor) -> str | list[str | Media]:
    parts = [_part(block, redactor) for block in result.content]
    if (structured := result.structured_content) is not None and not _is_repeated(result):
        parts.append(render(redactor.json(structured)))
    parts = [redactor.text(part) if isinstance(part, str) else part for part in parts]
    if result.is_error:
        text = "\n".join(part for part in parts if isinstance(part, str))
        raise ToolError(text or "The tool failed, and its server gave no reason.")
    if any(isinstance(part, Media) for part in parts):
        return parts
    return "\n".join(map(str, parts)) or "done"


def _part(block: types.ContentBlock, redactor: Redactor) -> str | Media:
    match block:
        case types.TextContent():
            return block.text
        case types.ImageContent() | types.AudioContent():
            return _media(block.data, block.mime_type, redactor)
        case types.EmbeddedResource(resource=types.BlobResourceContents() as blob):
            return _media(blob.blob, blob.mime_type, redactor)
        case types.EmbeddedResource(resource=types.TextResourceContents() as resource):
            return f"[{resource.uri}]\n{resource.text}"
    return block.model_dump_json(by_alias=True, exclude_none=True)


def _media(encoded: str, media_type: str | None, redactor: Redactor) -> str | Media:
    """The call has taken effect, so content that cannot be kept is a note and not an error."""
    kind = redactor.text(media_type or "application/octet-stream")[:200]
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        return f"[{kind}, left out: it is not valid base64]"
    if len(data) > MAX_MEDIA:
        return f"[{kind}, left out: it has {len(data):,} bytes, and the limit is {MAX_MEDIA:,}]"
    return Media(data=redactor.data(data), media_type=kind)


def _is_repeated(result: types.CallToolResult) -> bool:
    """Servers also send structured content as text, and SDKs wrap a plain value as `{"result": ...}`."""
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    values: list[object] = [texts, *texts]
    for text in texts:
        with suppress(ValueError, RecursionError):
            values.append(json.loads(text))
    return any(result.structured_content in (value, {"result": value}) for value in values)
