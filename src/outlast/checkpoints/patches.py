"""A change to a file, in the form that `git apply` takes."""

import base64
import difflib
import hashlib
import os
import re
import string
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import takewhile

from outlast.core.log.trees import LINK, Change

# difflib takes quadratic time or worse, so a longer stretch is split at a line that each side has once.
_MAX_MATCHED = 1000
_MAX_SPLITS = 20
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


def patch(path: str, change: Change, content: Callable[[str], bytes], *, exact: bool = True) -> str:
    """Unless it is `exact`, a line stands in for binary data."""
    old, new = change
    if old and new and (old.mode == LINK) != (new.mode == LINK):
        return "".join(
            patch(path, half, content, exact=exact) for half in (Change(old, None), Change(None, new))
        )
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
        if not exact:
            return f"{head}A binary file changed.\n"
        ids = (_blob_id(data) if side else "0" * 40 for side, data in ((old, before), (new, after)))
        return f"{head}index {'..'.join(ids)}\nGIT binary patch\n{_literal(after)}{_literal(before)}"
    end = "\t\n" if " " in path else "\n"
    head += f"--- {a if old else '/dev/null'}{end}+++ {b if new else '/dev/null'}{end}"
    return head + "".join(_hunks(lines_before, lines_after))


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
    """Groups the matches of `_matches` into hunks."""

    def __init__(self, a: list[str], b: list[str]) -> None:
        super().__init__()
        self._blocks = [difflib.Match(0, 0, 0)]
        for i, j, size in _matches(a, b, 0, 0, _MAX_SPLITS):
            last = self._blocks[-1]
            if (last.a + last.size, last.b + last.size) == (i, j):
                self._blocks[-1] = difflib.Match(last.a, last.b, last.size + size)
            elif size:
                self._blocks.append(difflib.Match(i, j, size))
        self._blocks.append(difflib.Match(len(a), len(b), 0))

    def get_matching_blocks(self) -> list[difflib.Match]:
        return self._blocks


def _matches(a: list[str], b: list[str], i: int, j: int, splits: int) -> Iterator[tuple[int, int, int]]:
    """The runs of equal lines in two stretches, which start at lines `i` and `j`."""

    def common(x: list[str], y: list[str]) -> int:
        return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], zip(x, y, strict=False)))

    yield i, j, (start := common(a, b))
    end = common(a[start:][::-1], b[start:][::-1])
    a, b, i, j = a[start : len(a) - end], b[start : len(b) - end], i + start, j + start
    if max(len(a), len(b)) <= _MAX_MATCHED:
        yield from (
            (i + x, j + y, size) for x, y, size in difflib.SequenceMatcher(None, a, b).get_matching_blocks()
        )
    elif splits:
        in_b = Counter(b)
        if unique := [line for line, times in Counter(a).items() if times == in_b[line] == 1]:
            x, y = a.index(middle := unique[len(unique) // 2]), b.index(middle)
            yield from _matches(a[:x], b[:y], i, j, splits - 1)
            yield from _matches(a[x:], b[y:], i + x, j + y, splits - 1)
    yield i + len(a), j + len(b), end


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
