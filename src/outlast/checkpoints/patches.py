"""A change to a file, in the form that `git apply` takes."""

import base64
import difflib
import hashlib
import os
import re
import string
import zlib
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any

from outlast.core.log.trees import LINK, Change

BINARY = "GIT binary patch\n"
# Matching lines takes quadratic time, so a longer stretch of changes is shown as replaced whole.
_MAX_MATCHED = 8000
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def patch(path: str, change: Change, content: Callable[[str], bytes]) -> str:
    old, new = change
    if old and new and (old.mode == LINK) != (new.mode == LINK):
        return patch(path, Change(old, None), content) + patch(path, Change(None, new), content)
    a, b = _quoted(f"a/{path}"), _quoted(f"b/{path}")
    head = f"diff --git {a} {b}\n"
    if old and new:
        head += f"old mode {old.mode:o}\nnew mode {new.mode:o}\n" * (old.mode != new.mode)
    elif only := old or new:
        head += f"{'deleted' if old else 'new'} file mode {only.mode:o}\n"
    before, after = (content(side.digest) if side else b"" for side in change)
    if before == after:
        return head
    if (lines_before := _lines(before)) is None or (lines_after := _lines(after)) is None:
        ids = (_blob_id(data) if side else "0" * 40 for side, data in ((old, before), (new, after)))
        return f"{head}index {'..'.join(ids)}\n{BINARY}{_literal(after)}{_literal(before)}"
    end = "\t\n" if " " in path else "\n"
    head += f"--- {a if old else '/dev/null'}{end}+++ {b if new else '/dev/null'}{end}"
    return head + "".join(_hunks(lines_before, lines_after))


def for_people(text: str) -> str:
    """A file's patch, with a line in place of any binary data."""
    head, binary, _ = text.partition(f"\n{BINARY}")
    return f"{head}\nA binary file changed.\n" if binary else text


def _quoted(path: str) -> str:
    if path.isprintable() and not {'"', "\\"} & set(path):
        return path
    return '"{}"'.format(
        "".join(chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:03o}" for c in os.fsencode(path))
    )


def _lines(data: bytes) -> list[str] | None:
    """None for what is not text in UTF-8."""
    try:
        return None if b"\0" in data else _LINE.findall(data.decode())
    except UnicodeDecodeError:
        return None


class _Matcher(difflib.SequenceMatcher[str]):
    """Matches only what lies between the first and last lines that differ."""

    def __init__(self, a: list[str], b: list[str]) -> None:
        def common(x: list[str], y: list[str]) -> int:
            return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(x, y, strict=False)))

        start = common(a, b)
        end = common(a[start:][::-1], b[start:][::-1])
        i, j = len(a) - end, len(b) - end
        middle: list[Any] = [("replace", 0, i - start, 0, j - start)]
        if min(i, j) - start <= _MAX_MATCHED:
            middle = difflib.SequenceMatcher(None, a[start:i], b[start:j]).get_opcodes()
        shifted = [(tag, *(at + start for at in places)) for tag, *places in middle]
        self._codes: list[Any] = [("equal", 0, start, 0, start), *shifted, ("equal", i, len(a), j, len(b))]

    def get_opcodes(self) -> list[Any]:
        return self._codes


def _hunks(a: list[str], b: list[str]) -> Iterator[str]:
    def span(start: int, end: int) -> str:
        return f"{start + (end > start)},{end - start}"

    def marked(sign: str, lines: list[str]) -> Iterator[str]:
        return (sign + line + "\n\\ No newline at end of file\n" * (line[-1] != "\n") for line in lines)

    for group in _Matcher(a, b).get_grouped_opcodes():
        yield f"@@ -{span(group[0][1], group[-1][2])} +{span(group[0][3], group[-1][4])} @@\n"
        for tag, i1, i2, j1, j2 in group:
            yield from marked(" " if tag == "equal" else "-", a[i1:i2])
            yield from marked("+", [] if tag == "equal" else b[j1:j2])


def _blob_id(data: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _literal(data: bytes) -> str:
    """Each line has a letter for its length, and up to 52 deflated bytes in base 85."""
    packed, lengths = zlib.compress(data, 1), string.ascii_uppercase + string.ascii_lowercase
    chunks = (packed[at : at + 52] for at in range(0, len(packed), 52))
    lines = (f"{lengths[len(each) - 1]}{base64.b85encode(each, pad=True).decode()}\n" for each in chunks)
    return f"literal {len(data)}\n{''.join(lines)}\n"
