"""What a file holds after a write or an edit. The model writes LF; the file keeps its own ways."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, islice, pairwise

from outlast.base.errors import ToolError
from outlast.base.redaction import HIDDEN, Redactor
from outlast.base.text import clip, head_and_tail

from .reading import has_stray_bytes, is_binary, legible

MAX_BYTES = 10 << 20
_BOM = "\ufeff"
_END = re.compile(r"\r\n|\r|\n")
_DIFF_LINES = 1000
_MARKED = (
    f"{HIDDEN} stands for a credential that you are not shown. Use edit_file on the text before or after it, "
    f"and leave {HIDDEN} out of old_text and new_text."
)


def overwritten(old: bytes, content: str) -> bytes:
    """Content that spells out its own CRs is written with them."""
    mark, body = _decode(b"" if is_binary(old) else old)
    if "\ufffd" in content and has_stray_bytes(body):
        raise ToolError(
            "The file is not UTF-8, and writing \ufffd back would destroy its bytes. Use edit_file."
        )
    if "\r" not in content:
        content = _with_ends(content, like=body, usual=_usual_end(body))
    return _encode(mark + content.removeprefix(mark))


def edited(old: bytes, old_text: str, new_text: str, *, replace_all: bool) -> tuple[bytes, int]:
    """The new bytes and the number of replacements. No byte outside a match changes."""
    mark, body = _decode(old)
    text, old_text, new_text = _plain(body), _plain(old_text), _plain(new_text)
    if old_text == new_text:
        raise ToolError("old_text and new_text are the same, so there is nothing to change.")
    if not new_text.isascii() and has_stray_bytes(body):
        raise ToolError(
            "The file is not UTF-8, so new_text must be ASCII: anything else would mix encodings."
        )
    count = _count(text, old_text, replace_all=replace_all)
    _check_size(len(text) + count * (len(new_text) - len(old_text)))
    usual = _usual_end(body)
    if text.replace("\n", usual) == body:
        return _encode(mark + text.replace(old_text, new_text).replace("\n", usual)), count
    ends = (found[0] for found in _END.finditer(body))

    def original(piece: str) -> str:
        return re.sub("\n", lambda _: next(ends), piece)

    first, *rest = text.split(old_text)
    pieces = [mark, original(first)]
    for piece in rest:
        pieces += _with_ends(new_text, like=original(old_text), usual=usual), original(piece)
    return _encode(_join(pieces)), count


def keep_credentials(old: bytes, new: bytes, written: str, redactor: Redactor) -> None:
    """Refuse a change that puts the mark which the model was shown in the place of what it stands for."""
    if HIDDEN in written and redactor.loses(_decode(old)[1], _decode(new)[1]):
        raise ToolError(f"Nothing was written, because a credential in the file would be lost. {_MARKED}")


def diff(path: str, old: bytes, new: bytes) -> str:
    """A unified diff for an approver. It says so wherever it leaves something out."""
    before, after = (_lines(data) for data in (b"[binary content]\n" if is_binary(old) else old, new))
    start = max(0, _common(before, after) - 3)
    before, after = before[start:], after[start:]
    if tail := max(0, _common(before[::-1], after[::-1]) - 3):
        before, after = before[:-tail], after[:-tail]
    if max(len(before), len(after)) > _DIFF_LINES:
        # Matching lines takes quadratic time or worse.
        body = [
            f"@@ -1,{len(before)} +1,{len(after)} @@\n",
            *(f"-{x}" for x in before),
            *(f"+{x}" for x in after),
        ]
    else:
        body = list(islice(difflib.unified_diff(before, after), 2, None))
    if not body:
        return f"{path}: no change to the text"

    def shown(line: str) -> str:
        if line.startswith("@@"):
            return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + start), line)
        return line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"

    return head_and_tail(f"--- a/{path}\n+++ b/{path}\n" + "".join(map(shown, body)), 64_000)


def _lines(data: bytes) -> list[str]:
    return re.findall(r".*\n|.+", legible(_plain(_decode(data)[1])))


def _common(these: list[str], those: list[str]) -> int:
    pairs = enumerate(zip(these, those, strict=False))
    return next((at for at, (this, that) in pairs if this != that), min(len(these), len(those)))


def _decode(data: bytes) -> tuple[str, str]:
    text = data.decode(errors="surrogateescape")
    return _BOM * text.startswith(_BOM), text.removeprefix(_BOM)


def _encode(text: str) -> bytes:
    data = text.encode(errors="surrogateescape")
    _check_size(len(data))
    return data


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ToolError(f"The file would be over {MAX_BYTES >> 20} MiB, the most that these tools write.")


def _plain(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _usual_end(text: str) -> str:
    pairs = text.count("\r\n")
    counts = {"\n": text.count("\n") - pairs, "\r\n": pairs, "\r": text.count("\r") - pairs}
    return max(counts, key=counts.__getitem__)


def _with_ends(text: str, *, like: str, usual: str) -> str:
    """A line that `like` also has keeps the end that it has there. Any other gets the usual one."""
    if len(kinds := {found[0] for found in _END.finditer(like)}) <= 1:
        return text.replace("\n", kinds.pop() if kinds else usual)
    known: defaultdict[str, list[str]] = defaultdict(list)
    for line, end in zip(_END.split(like)[-2::-1], _END.findall(like)[::-1], strict=True):
        known[line].append(end)
    *lines, last = text.split("\n")
    return _join(line + (known[line].pop() if known.get(line) else usual) for line in lines) + last


def _join(pieces: Iterable[str]) -> str:
    """A lone CR that meets an LF would turn two line ends into one, so that LF becomes CRLF."""
    pairs = pairwise(chain([""], filter(None, pieces)))
    return "".join(f"\r{this}" if last.endswith("\r") and this[0] == "\n" else this for last, this in pairs)


def _count(text: str, old_text: str, *, replace_all: bool) -> int:
    if (at := text.find(old_text)) < 0:
        raise ToolError(
            f"old_text is not in the file. {_MARKED if HIDDEN in old_text else _hint(text, old_text)}"
        )
    if not replace_all and text.find(old_text, at + 1) >= 0:
        lines: list[str] = []
        while at >= 0 and len(lines) < 10:
            lines.append(str(text.count("\n", 0, at) + 1))
            at = text.find(old_text, at + 1)
        raise ToolError(
            f"old_text matches more than once, at lines {', '.join(lines)}{' and more' * (at >= 0)}. "
            "Add the lines around the one that you mean, or set replace_all."
        )
    return text.count(old_text)


def _hint(text: str, old_text: str) -> str:
    """Show the passage that holds the nearest thing to the longest line of `old_text`."""
    lines, wanted = legible(text).split("\n"), old_text.rstrip("\n").split("\n")
    keys = [line.strip()[:200] for line in lines]
    anchor = max(wanted, key=lambda line: len(line.strip()))
    key = anchor.strip()[:200]
    near = [key] if key in keys else difflib.get_close_matches(key, keys[:5000], n=1)
    advice = "Read the file again and copy the text exactly."
    if has_stray_bytes(text):
        advice += " The file is not UTF-8: leave out the characters that show as \ufffd."
    if not key or not near:
        return advice
    start = max(0, keys.index(near[0]) - wanted.index(anchor))
    passage = "\n".join(lines[start : start + len(wanted)])
    how = "differs only in white space" if passage.split() == old_text.split() else "is the nearest"
    return f"{advice} This, from line {start + 1}, {how}:\n{clip(passage, 2000)}"
