"""The words and redirects of one simple command, as bash reads them.

Tree-sitter finds where a command starts and ends. It splits words differently from bash, as at a
backslash before a line end, so they are read here, by a grammar that holds only what is understood.
"""

import re
import shlex
from dataclasses import dataclass

_VARIABLE = r"\$(?:[A-Za-z_]\w*+|[?#$!@*0-9]|\{[A-Za-z_]\w*+(?:(?::-|[%#/])[\w%#/.*?,:=+-]*+)?\})"
_PIECE = re.compile(
    rf"""'(?P<single>[^']*+)'
    |"(?P<double>(?:[^"\\$`]++|\\.|{_VARIABLE}|\$(?=["\s|/)]))*+)"
    |\\(?P<escaped>.)
    |(?P<variable>{_VARIABLE})
    |(?P<bare>[^ \t\n'"\\$`;&|()<>]++|\$(?=[ \t]|\Z))""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_IN_QUOTES = re.compile(r'\\\n|\\([$`"\\])')
_BLANK = re.compile(r"(?:[ \t]|\\\n)*+")
_OPERATOR = re.compile(r"&>>?|[0-9]{0,4}(<<<|<<-?|<>|<&|>&|>>|>\||<|>)")
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)\+?=", re.ASCII)


@dataclass(frozen=True, slots=True)
class Word:
    """`value` is the text after quote removal, and `shown` its one spelling.

    Attributes:
        pattern: Bash may replace it with the names of files, or of a home folder.
        unknown: Bash may replace it with anything.
        assigns: The variable that it sets, when it stands before a command's name.
    """

    value: str
    shown: str
    pattern: bool = False
    unknown: bool = False
    assigns: str | None = None

    @property
    def literal(self) -> bool:
        return not (self.pattern or self.unknown)


@dataclass(frozen=True, slots=True)
class Redirect:
    operator: str
    target: Word


def read_command(text: str) -> tuple[list[Word], list[Redirect]] | None:
    """None unless all of `text` is words and redirects."""
    words: list[Word] = []
    redirects: list[Redirect] = []
    at = _skip(text, 0)
    while at < len(text):
        if operator := _OPERATOR.match(text, at):
            at = _skip(text, operator.end())
        word, end = _read_word(text, at)
        if end == at or text[at] == "#":
            return None
        # Bash takes `{name}>` and any number before `>` for a descriptor.
        if text.startswith(("<", ">"), end) and (word.value.isdigit() or word.value.endswith("}")):
            return None
        if operator:
            redirects.append(Redirect(operator[1] or operator[0], word))
        else:
            words.append(word)
        at = _skip(text, end)
    return words, redirects


def _skip(text: str, at: int) -> int:
    blank = _BLANK.match(text, at)
    return blank.end() if blank else at


def _read_word(text: str, start: int) -> tuple[Word, int]:
    values, unquoted, spelling = [], [], []
    at, variable = start, False
    while piece := _PIECE.match(text, at):
        at, kind = piece.end(), piece.lastgroup or ""
        value = piece[kind]
        if kind == "escaped" and value == "\n":
            continue
        if kind == "double":
            variable |= bool(re.search(_VARIABLE, re.sub(r"\\.", "_", value)))
            value = _IN_QUOTES.sub(r"\1", value)
        variable |= kind == "variable"
        values.append(value)
        unquoted.append(value if kind == "bare" else "'")
        spelling.append(value if kind == "bare" else value and _quote(value))
    value, bare = "".join(values), "".join(unquoted)
    braced = bare.partition("{")[2].rpartition("}")[0]
    unknown = variable or "," in braced or ".." in braced
    pattern = bool(re.search(r"[*?]|(?:^|[=:])~", bare)) or "]" in bare.partition("[")[2]
    assignment = _ASSIGNMENT.match(bare)
    if unknown or pattern:
        shown = text[start:at] if variable else "".join(spelling)
    elif assignment:
        shown = assignment[0] + (value[assignment.end() :] and _quote(value[assignment.end() :]))
    else:
        shown = _quote(value)
    return Word(value, shown, pattern, unknown, assignment[1] if assignment else None), at


def _quote(value: str) -> str:
    return (
        value
        if re.fullmatch(r"[\w@%+=:,./^-][\w@%+=:,./^~#-]*|\[\[?|\]\]?|!=?|\{\}", value)
        else shlex.quote(value)
    )
