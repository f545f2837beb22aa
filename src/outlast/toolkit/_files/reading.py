"""A file as text, a page at a time, in memory that does not grow with the file."""

import os
import re
from io import BufferedReader, TextIOWrapper

from outlast.base.errors import ToolError
from outlast.base.media import MAX_MEDIA, Media
from outlast.base.redaction import MARGIN, Redactor

# With its notes a page stays under 24 KiB, above which a result is stored and cut.
PAGE_BYTES = 23_000
CHUNK = 1 << 20
EMPTY = "[The file is empty.]"
_SNIFF = 4096
_NO_COLUMN = "The line ends before that column. Use a smaller one, or leave it out."
_STRAY_BYTE = re.compile("[\udc80-\udcff]")


def is_binary(head: bytes) -> bool:
    return head.startswith((b"\xff\xfe", b"\xfe\xff")) or b"\0" in head[:_SNIFF]


def not_text(path: str, size: int) -> ToolError:
    return ToolError(
        f'"{path}" ({size:,} bytes) is binary, or text in UTF-16 or UTF-32. '
        "These tools work on UTF-8 text: convert the file, or use a program that knows its format."
    )


def as_text(file: BufferedReader) -> TextIOWrapper:
    """Without a byte-order mark, and with every line end as LF."""
    return TextIOWrapper(file, encoding="utf-8-sig", errors="surrogateescape")


def legible(text: str) -> str:
    return _STRAY_BYTE.sub("\ufffd", text)


def has_stray_bytes(text: str) -> bool:
    return bool(_STRAY_BYTE.search(text))


def read_image(file: BufferedReader, path: str, redactor: Redactor) -> Media | None:
    """None unless it is an image. It is scaled to the model's limits when it is sent."""
    if not (is_binary(head := file.peek()) and Media(data=head).is_image):
        return None
    if len(data := file.read(MAX_MEDIA + 1)) > MAX_MEDIA:
        raise ToolError(
            f'The image "{path}" is over {MAX_MEDIA >> 20} MiB. Make a smaller copy, and read that.'
        )
    return Media(data=redactor.data(data), name=path.rpartition("/")[2])


def read_page(
    file: BufferedReader, path: str, *, offset: int, limit: int | None, column: int, redactor: Redactor
) -> str:
    size = os.fstat(file.fileno()).st_size
    if is_binary(file.peek()):
        raise not_text(path, size)
    with as_text(file) as text:
        back = min(column - 1, MARGIN)
        ahead = _skip_columns(text, _skip_lines(text, offset - 1), column - 1 - back)
        wanted = back + PAGE_BYTES + MARGIN
        ahead = ahead[:wanted] + text.read(max(0, wanted - len(ahead)))
    before, ahead = ahead[:back], ahead[back:]
    if len(before) < back or "\n" in before:
        raise ToolError(_NO_COLUMN)
    if not ahead:
        if offset > 1:
            raise ToolError(f'"{path}" ends before line {offset}. Use a smaller offset.')
        return EMPTY
    page = legible(ahead).encode()[:PAGE_BYTES].decode(errors="ignore")
    if limit and page.count("\n") >= limit:
        page = "\n".join(page.split("\n")[:limit]) + "\n"
    elif len(page) < len(ahead):
        page = page[: page.rfind("\n") + 1] or page
    notes = []
    if has_stray_bytes(ahead[: len(page)]):
        notes.append("[The file is not valid UTF-8: \ufffd stands for each byte that cannot be read.]")
    if len(page) < len(ahead):
        if lines := page.count("\n"):
            shown, onward = f"Lines {offset}-{offset + lines - 1}", f"offset={offset + lines}"
        else:
            shown, onward = f"Part of line {offset}", f"offset={offset}, column={column + len(page)}"
        notes.append(f"[{shown} of a file of {size:,} bytes. Continue with {onward}.]")
    return "\n".join([redactor.part(before, page, ahead[len(page) :][:MARGIN]), *notes])


def _skip_lines(text: TextIOWrapper, count: int) -> str:
    """Pass `count` lines, and return what was read beyond them."""
    while count and (chunk := text.read(CHUNK)):
        if (found := chunk.count("\n")) >= count:
            return chunk.split("\n", count)[-1]
        count -= found
    return ""


def _skip_columns(text: TextIOWrapper, ahead: str, count: int) -> str:
    while count:
        ahead = ahead or text.read(CHUNK)
        passed, ahead = ahead[:count], ahead[count:]
        if not passed or "\n" in passed:
            raise ToolError(_NO_COLUMN)
        count -= len(passed)
    return ahead
