"""Tree-sitter's reading of a line, and the checks that bash reads the text between its nodes alike."""

import re
import time
from dataclasses import dataclass
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser, Query

from outlast.base.errors import ToolError

from .line import DISAGREE, Line

_BASH = Language(tree_sitter_bash.language())
_MAX_PIPES = 2000
SIMPLE = {
    *("command", "declaration_command", "unset_command", "test_command"),
    *("variable_assignment", "variable_assignments"),
}
_KEYWORDS = {"if", "then", "elif", "else", "fi", "{", "}", "!", "while", "until", "do", "done"}
SUBSTITUTIONS = Query(_BASH, "[(command_substitution) (process_substitution)] @found")
_PUNCTUATION = {";", "&", "&&", "||", "|", "|&", "(", ")"}
_GAP = re.compile(rb"(?:[ \t\n](?:\\\n)*)*")
_CASE_PATTERN = re.compile(r"""\(?(?:[\w*?.|/\[\]=+ -]|"[\w ./-]*"|'[\w ./-]*')+\)[ \t\n]*""", re.ASCII)


@dataclass(slots=True)
class Syntax:
    """Each disagreement that it finds in `source` becomes a doubt in `line`."""

    source: bytes
    line: Line

    def _parts(self, node: Node, among: list[Node] | None = None) -> list[Node]:
        """The statements in a node, once all that stands between them is seen to be what it seems."""
        children = node.children if among is None else among
        for before, child in pairwise(children):
            gap = self.source[before.end_byte : child.start_byte]
            self._expect(self._blank(before.end_byte, child.start_byte))
            broken = b"\n" in gap.replace(b"\\\n", b"")
            if before.is_named and child.is_named and child.type != "comment":
                self._expect(broken or child.type.endswith(("_clause", "do_group")))
            if before.type in SIMPLE | {"redirected_statement"} and child.type in _KEYWORDS:
                self._expect(broken)
            if before.type == "!" or (child.type in _PUNCTUATION - {")"}):
                self._expect(not broken)
            if before.type in ("&", "|", ";") and not gap:
                self._expect(not self.source.startswith((b">", b"&", b"|", b";"), child.start_byte))
        for child in children:
            if child.type == "comment":
                self._expect(self.source[child.start_byte - 1 : child.start_byte] in b" \t\n;")
                self._expect(self.source.find(b"\n", child.start_byte) in (child.end_byte, -1))
            elif not child.is_named:
                self._expect(
                    child.type in _PUNCTUATION
                    or (child.type in _KEYWORDS and self._ends_word(child.end_byte))
                )
        return [child for child in children if child.is_named and child.type != "comment"]

    def _case_parts(self, node: Node, at: int) -> list[Node] | None:
        """The statements of a `case` whose heading ends at `at`."""
        if not (items := [child for child in node.children if child.type == "case_item"]):
            return None
        parts: list[Node] = []
        for item in items:
            start = next((n for n, child in enumerate(item.children, 1) if child.type == ")"), 0)
            body = [child for child in item.children[start:] if child.type != ";;"]
            pattern = self._text(at, item.children[start - 1].end_byte).lstrip(" \t\n")
            if not start or not _CASE_PATTERN.fullmatch(pattern):
                return None
            parts += self._parts(item, body)
            at = item.children[start - 1].end_byte
            self._expect(not body or self._blank(at, body[0].start_byte))
            at = body[-1].end_byte if body else at
            if item.children[-1].type == ";;":
                self._expect(self._blank(at, item.children[-1].start_byte))
                at = item.end_byte
            else:
                self._expect(item == items[-1] and b"\n" in self.source[at : node.end_byte])
        return parts if self._text(at, node.end_byte).strip(" \t\n") == "esac" else None

    def _text(self, start: int, end: int) -> str:
        return self.source[start:end].decode(errors="replace")

    def _blank(self, start: int, end: int) -> bool:
        return start >= end or bool(_GAP.fullmatch(self.source, start, end))

    def _ends_word(self, at: int) -> bool:
        return self.source[at : at + 1] in b" \t\n;&|)`"

    def _expect(self, agreed: bool) -> None:
        if not agreed:
            self.line.doubts.append(DISAGREE)


def syntax_tree(source: bytes, deadline: float) -> Node:
    """Tree-sitter needs quadratic memory for a long pipeline. The deadline is for other slow lines."""
    if source.count(b"|") > _MAX_PIPES:
        raise ToolError(f'The line has over {_MAX_PIPES:,} "|" characters. Put it in a file and run that.')

    def piece(at: int, _: object) -> bytes:
        return source[at : at + 64] if time.thread_time() < deadline else b""

    root = Parser(_BASH).parse(piece).root_node
    if time.thread_time() >= deadline:
        raise ToolError("The line is too intricate to judge. Split it up, or put it in a file and run that.")
    return root


def why_unknown(node: Node) -> str:
    """Name the first syntax in the node that is not understood."""
    stack = [node]
    while stack:
        kind = (found := stack.pop()).type
        if kind.endswith(("substitution", "expansion", "_statement", "definition")) and kind not in (
            "simple_expansion",
            "redirected_statement",
        ):
            return f"it has a {kind.replace('_', ' ')}"
        stack += reversed(found.children)
    return "it has syntax that is not understood"
