"""Reading a line of bash into the commands that it runs and the files that it opens. No I/O.

Unless the result has a doubt, bash runs no command that is not listed. Unless part of it is also
computed, bash opens no file that is not listed. So only syntax that is named here passes, and the
text between tree-sitter's nodes is checked too.
"""

import re
import time
from bisect import bisect_left
from dataclasses import dataclass, field, replace

from tree_sitter import Node, QueryCursor

from .line import DISAGREE, Folders, Line, change_folder, either
from .programs import PLAIN_VARIABLE, Program, read_program
from .syntax import SIMPLE, SUBSTITUTIONS, Syntax, syntax_tree, why_unknown
from .words import Redirect, Word, read_command

_MAX_CPU_SECONDS = 1
_MAX_DEPTH = 120
_MAX_NESTED_LINES = 32
_SEQUENCES = {"program", "subshell", "compound_statement", "if_statement", "elif_clause", "else_clause"}
_BLOCKS = {"while_statement", "for_statement", "do_group", "case_statement", "function_definition"}
_STAND_IN = re.compile(r"\$\{__(\d{1,9})\}")
_FUNCTION = re.compile(r"(?:function +([\w-]+)(?: *\(\)| )|([\w-]+) *\(\))[ \n]*", re.ASCII)
_HEREDOC = re.compile(rb"""<<(-?)[ \t]*(['"]?)([\w.-]+)\2(?=[ \t\n])""")


def parse(command: str) -> Line:
    line, texts, deadline = Line(), [command], time.thread_time() + _MAX_CPU_SECONDS
    for text in texts:
        seen = len(line.programs)
        _Reader(text.encode(), line, deadline).read()
        texts += [inner for program in line.programs[seen:] for inner in program.lines]
        del texts[_MAX_NESTED_LINES:]
    return line


@dataclass(slots=True)
class _Reader(Syntax):
    deadline: float
    depth: int = 0
    piped: int = 0
    substitutions: list[Node] = field(default_factory=list)
    functions: set[str] = field(default_factory=set)

    def read(self) -> None:
        root = syntax_tree(self.source, self.deadline)
        found = QueryCursor(SUBSTITUTIONS).captures(root).get("found", [])
        self.substitutions = sorted(found, key=lambda node: node.start_byte)
        self._visit(root, frozenset({""}))
        if root.has_error:
            self.line.doubts.append("it does not parse as bash")
        nodes = root.children or [root]
        self._expect(
            self._blank(0, nodes[0].start_byte) and self._blank(nodes[-1].end_byte, len(self.source))
        )

    def _visit(self, node: Node, here: Folders, end: int = 0) -> tuple[Folders, Folders]:
        """The folders after success and after failure. Redirects that follow the node reach to `end`."""
        if self.depth >= _MAX_DEPTH:
            self._salvage(node, here, "it is too long a chain, or nested too deeply")
            return here, here
        self.depth += 1
        after = self._statement(node, here, max(end, node.end_byte))
        self.depth -= 1
        return after

    def _statement(self, node: Node, here: Folders, end: int) -> tuple[Folders, Folders]:
        if node.type in SIMPLE:
            return self._simple(node, here, end)
        if node.type == "redirected_statement":
            return self._redirected(node, here, end)
        if node.type in ("list", "pipeline", "negated_command"):
            return self._chain(node, here, end)
        if node.type in _SEQUENCES and not self.source.startswith(b"((", node.start_byte):
            self._redirects_only(node.end_byte, end, here)
            inside = here
            for child in self._parts(node):
                inside = either(*self._visit(child, inside))
            return (here, here) if node.type == "subshell" else (inside, inside)
        if node.type in _BLOCKS:
            return self._block(node, here, end)
        self._salvage(node, here, why_unknown(node))
        return here, here

    def _block(self, node: Node, here: Folders, end: int) -> tuple[Folders, Folders]:
        """A loop, `case` or function. Its commands may run any number of times."""
        self.line.computed.append(why_unknown(node))
        self._redirects_only(node.end_byte, end, here)
        moves = re.search(rb"\bcd\b", self.source if node.type == "function_definition" else node.text or b"")
        inside: Folders = frozenset({None}) if moves else here
        if node.type == "for_statement":
            parts = self._for(node, here)
        elif node.type == "case_statement":
            parts = self._case(node, here)
        elif node.type == "function_definition":
            parts = self._function(node)
        else:
            parts = self._parts(node)
        if parts is None:
            self._salvage(node, inside, why_unknown(node))
        for part in parts or ():
            self._visit(part, inside)
        return inside, inside

    def _for(self, node: Node, here: Folders) -> list[Node] | None:
        body = node.children[-1]
        head = self.source[node.start_byte : body.start_byte].rstrip(b" \t\n")
        match self._heading(node.start_byte, node.start_byte + len(head.removesuffix(b";")), here):
            case ["for", name, "in", *_] if PLAIN_VARIABLE.fullmatch(name):
                return [body]
        return None

    def _case(self, node: Node, here: Folders) -> list[Node] | None:
        opening = next((child for child in node.children if child.type == "in"), node)
        if len(self._heading(node.start_byte, opening.end_byte, here)) != 3:
            return None
        return self._case_parts(node, opening.end_byte)

    def _function(self, node: Node) -> list[Node] | None:
        body = node.children[-1]
        if not (head := _FUNCTION.fullmatch(self._text(node.start_byte, body.start_byte))):
            return None
        # A call is no command of its own only if the function is sure to be defined by then.
        if self.depth == 2 and not (node.next_sibling and node.next_sibling.type == "&"):
            self.functions.add(head[1] or head[2])
        return [body]

    def _heading(self, start: int, end: int, here: Folders) -> list[str]:
        read = self._words(start, end, here)
        return [word.shown for word in read[0]] if read and not read[1] else []

    def _words(self, start: int, end: int, here: Folders) -> tuple[list[Word], list[Redirect]] | None:
        """Read a command in which each substitution stands as a variable, and list the commands in those."""
        text, at, inner = "", start, list[str]()
        while (n := bisect_left(self.substitutions, at, key=lambda node: node.start_byte)) < len(
            self.substitutions
        ) and (node := self.substitutions[n]).end_byte <= end:
            whole = self._text(node.start_byte, node.end_byte)
            self._expect(bool(re.fullmatch(r"[$<>]\((?!\().*\)|`[^\\`#]*`", whole, re.DOTALL)))
            self.line.computed.append(why_unknown(node))
            first, *body, last = node.children
            self._expect(bool(body) and body[-1].type != "comment")
            if body:
                self._expect(self._blank(first.end_byte, body[0].start_byte))
                self._expect(self._blank(body[-1].end_byte, last.start_byte))
            inside = here
            for part in self._parts(node, body):
                inside = either(*self._visit(part, inside))
            text += f"{self._text(at, node.start_byte)}${{__{len(inner)}}}"
            inner.append(whole)
            at = max(node.end_byte, at + 1)
        text += self._text(at, end)
        if text.startswith("[[ "):
            text = re.sub(r" (&&|\|\|) (?=.* \]\])", r" '\1' ", text) if text.count("]]") == 1 else "("
        if (read := read_command(text)) is None or not inner:
            return read
        if len(_STAND_IN.findall(text)) != len(inner):
            return None
        words = [
            replace(word, shown=_STAND_IN.sub(lambda found: "".join(inner[int(found[1]) :][:1]), word.shown))
            for word in read[0]
        ]
        return words, read[1]

    def _chain(self, node: Node, here: Folders, end: int) -> tuple[Folders, Folders]:
        """Tree-sitter gives a chain the redirects that bash gives to its last command."""
        parts, operators = self._parts(node), {child.type for child in node.children}
        self.piped += node.type == "pipeline"
        passed, failed = (frozenset(), here) if "||" in operators else (here, frozenset[str | None]())
        for part in parts:
            reach = end if part == parts[-1] else 0
            if "&&" in operators:
                passed, lost = self._visit(part, passed, reach)
                failed = either(failed, lost)
            elif "||" in operators:
                won, failed = self._visit(part, failed, reach)
                passed = either(passed, won)
            else:
                passed = failed = either(*self._visit(part, passed, reach))
        self.piped -= node.type == "pipeline"
        return passed, failed

    def _redirected(self, node: Node, here: Folders, end: int) -> tuple[Folders, Folders]:
        for child in node.children:
            if child.type == "heredoc_redirect":
                self._expect(child.end_byte == end)
                end = self._heredoc(child, here)
        doubts = len(self.line.doubts)
        if body := node.child_by_field_name("body"):
            after = self._visit(body, here, end)
        else:
            after = self._simple(node, here, end)
        if len(self.line.doubts) > doubts:
            for redirect in node.children[1:]:
                self._salvage(redirect, here, DISAGREE)
        return after

    def _heredoc(self, node: Node, here: Folders) -> int:
        """Check that the text is plain and ends where bash ends it. Gives the end of the command's line."""
        start = self.source.find(b"<<", node.start_byte)
        opening, newline = _HEREDOC.match(self.source, start), self.source.find(b"\n", start)
        if opening and newline > 0 and self.source[newline - 1] != ord("\\"):
            tabs, quoted, name = opening.groups()
            last = re.compile(rb"\n%b%b(?=\n|\Z)" % (rb"\t*" * len(tabs), re.escape(name)))
            closing = last.search(self.source, newline)
            alone = self.source.find(b"<<", opening.end(), newline) < 0
            if closing and closing.end() == node.end_byte and alone:
                if quoted or not re.search(rb"[$`\\]", self.source[newline : closing.start()]):
                    return newline
                self._salvage(node, here, "its here-document is expanded (quote the delimiter)")
                return newline
        self._salvage(node, here, DISAGREE)
        return max(newline, start)

    def _simple(self, node: Node, here: Folders, end: int) -> tuple[Folders, Folders]:
        read = self._words(node.start_byte, end, here)
        if read is None:
            self._salvage(node, here, why_unknown(node))
            return here, here
        words, redirects = read
        heredocs = sum(redirect.operator in ("<<", "<<-") for redirect in redirects)
        self._expect(self._ends_word(end) and (not heredocs or self._has_heredoc(node)))
        program = self._add(words, redirects, here)
        if not program or not program.words or program.words[0].value != "cd":
            return here, here
        there = change_folder(here, [word for word in program.words[1:] if word.value != "--"])
        return either(there, here if self.piped else frozenset()), here

    def _has_heredoc(self, node: Node) -> bool:
        around: Node | None = node
        while around and around.type != "redirected_statement":
            around = around.parent
        return bool(around and any(child.type == "heredoc_redirect" for child in around.children))

    def _redirects_only(self, start: int, end: int, here: Folders) -> None:
        read = self._words(start, end, here)
        self._expect(read is not None and not read[0] and self._ends_word(end))
        if read:
            self._add([], read[1], here)

    def _add(self, words: list[Word], redirects: list[Redirect], here: Folders) -> Program | None:
        for redirect in redirects:
            self.line.add_redirect(redirect, here)
        if not words or (words[0].shown in self.functions and not self.line.doubts):
            return None
        program = read_program(words)
        self.line.programs.append(program)
        self.line.doubts += program.doubts
        self.line.computed += program.computed
        return program

    def _salvage(self, top: Node, here: Folders, why: str) -> None:
        """List what can be seen in syntax that is not understood, so that deny rules still hold."""
        self.line.doubts.append(why)
        stack = [top]
        while stack:
            node = stack.pop()
            stack += reversed(node.children)
            if node.type in ("command", "declaration_command", "unset_command", "file_redirect", "ERROR"):
                words: list[Word] = []
                redirects: list[Redirect] = []
                for part in [node] if node.type == "file_redirect" else node.children:
                    text = self._text(part.start_byte, min(part.end_byte, part.start_byte + 300))
                    more = read_command(text) or ([Word(text, text, unknown=True)], [])
                    words += more[0]
                    redirects += more[1]
                self._add([] if node.type == "file_redirect" else words, redirects, here)
