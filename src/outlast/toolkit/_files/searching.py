"""Listing a tree and searching it, with output that fits a page."""

from collections.abc import Iterable, Iterator
from io import TextIOWrapper
from itertools import islice, pairwise
from typing import Any

import re2  # type: ignore[import-untyped]

from outlast.base.errors import ToolError
from outlast.base.folders import open_in
from outlast.base.redaction import MARGIN, Redactor
from outlast.base.text import clip

from .reading import CHUNK, PAGE_BYTES, as_text, is_binary
from .walking import Walk, shown

MAX_ENTRIES = 1000
MAX_MATCHES = 200
_EXCERPT = 300
_OVERLAP = 4096
_SKIPS = "Ignored and denied files are left out; give an ignored one as path to see it."


def listing(walk: Walk) -> str:
    names = (shown(entry.path) + "/" * (entry.kind == "folder") for entry in walk)
    return "\n".join([*(sorted(_capped(names, MAX_ENTRIES, walk)) or [f"No files. {_SKIPS}"]), *walk.notes])


def search(walk: Walk, pattern: str, redactor: Redactor, context: int = 0) -> str:
    lines = _search_tree(walk, _compile(pattern), redactor, context)
    found = _capped(lines, MAX_ENTRIES if context else MAX_MATCHES, walk)
    return "\n".join([*(found or [f"No matches. {_SKIPS}"]), *walk.notes])


def _capped(lines: Iterable[str], most: int, walk: Walk) -> list[str]:
    kept: list[str] = []
    room = PAGE_BYTES
    for line in lines:
        room -= len(line.encode()) + 1
        if room < 0 or len(kept) == most:
            walk.note(f"Only the first {len(kept)} are shown. Narrow the path or the pattern.")
            break
        kept.append(line)
    return kept


def _compile(pattern: str) -> Any:
    if "\n" in pattern or "\\n" in pattern.replace("\\\\", ""):
        raise ToolError("The pattern has a line break, but each line is searched alone. Search for one line.")
    options = re2.Options()
    options.log_errors, options.never_nl, options.never_capture = False, True, True
    try:
        return re2.compile(f"(?m){pattern}".encode(), options)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace").replace("(?m)", "", 1)
        raise ToolError(
            f"The pattern is not valid RE2 ({clip(cause, 200)}). "
            "Put a backslash before a literal ( [ { . * + or ?. There are no lookarounds or backreferences."
        ) from None


def _search_tree(walk: Walk, regex: Any, redactor: Redactor, context: int) -> Iterator[str]:
    last: tuple[str, int] | None = None
    for entry in walk:
        if entry.kind != "file":
            continue
        try:
            with open_in(entry.parent, entry.name) as file:
                if is_binary(file.peek()):
                    walk.note("Files that are binary, UTF-16 or UTF-32 were not searched.")
                    continue
                matches = _search_text(text := as_text(file), regex, walk, redactor)
                lines: Iterable[tuple[int, str, str]] = ((number, ":", line) for number, line in matches)
                if context:
                    lines = _in_context(text, dict(islice(matches, MAX_ENTRIES + 1)), context, walk, redactor)
                for number, mark, line in lines:
                    if context and last not in (None, (entry.path, number - 1)):
                        yield "--"
                    last = entry.path, number
                    yield f"{shown(entry.path)}{mark}{number}{mark}{line}"
        except OSError:
            walk.note("Some files could not be read.")


def _search_text(
    text: TextIOWrapper, regex: Any, walk: Walk, redactor: Redactor
) -> Iterator[tuple[int, str]]:
    """Search whole lines a chunk at a time. A line longer than a chunk goes in overlapping pieces."""
    number, reported, carried = 1, 0, b""
    while (chunk := text.read(CHUNK)) and not walk.out_of_time():
        rest = text.readline(CHUNK) if len(chunk) == CHUNK else ""
        data = carried + _utf8(chunk + rest, walk)
        cut = len(rest) == CHUNK and not rest.endswith("\n")
        # The byte at each cut edge is context only, so that ^ and $ do not match there.
        at, end, counted = int(bool(carried)), len(data) - (cut or data.endswith(b"\n")), 0
        while at <= end and (match := regex.search(data, at, end)):
            start = data.rfind(b"\n", 0, match.start()) + 1
            stop = found if (found := data.find(b"\n", match.end())) >= 0 else len(data)
            number, counted = number + data.count(b"\n", counted, start), start
            if number != reported:
                reported = number
                yield number, _excerpt(data, start, match.start(), stop, redactor)
            at = stop + 1
        number += data.count(b"\n", counted)
        carried = data[-_OVERLAP:] if cut else b""


def _in_context(
    text: TextIOWrapper, matches: dict[int, str], context: int, walk: Walk, redactor: Redactor
) -> Iterator[tuple[int, str, str]]:
    """Read the file again for the lines near the matches. Each comes with the mark that grep gives it."""
    wanted = {near for number in matches for near in range(number - context, number + context + 1)}
    text.seek(0)
    for number in range(1, max(wanted, default=0) + 1):
        line = rest = text.readline(CHUNK)
        while rest and not rest.endswith("\n"):
            rest = text.readline(CHUNK)
        if not line or walk.out_of_time():
            return
        if number in matches:
            yield number, ":", matches[number]
        elif number in wanted:
            data = _utf8(line.removesuffix("\n"), walk)
            yield number, "-", _excerpt(data, 0, 0, len(data), redactor)


def _utf8(text: str, walk: Walk) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError:
        walk.note("Some files are not valid UTF-8: ? stands for each byte that cannot be read or matched.")
        return text.encode(errors="replace")


def _excerpt(data: bytes, start: int, hit: int, stop: int, redactor: Redactor) -> str:
    left = start if stop - start <= _EXCERPT else max(start, hit - _EXCERPT // 3)
    right = min(stop, left + _EXCERPT)
    edges = max(start, left - MARGIN), left, right, min(stop, right + MARGIN)
    text = redactor.part(*(data[a:b].decode(errors="ignore") for a, b in pairwise(edges)))
    return "…" * (left > start) + text + "…" * (right < stop)
