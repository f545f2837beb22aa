"""The file that keeps remembered rules between runs: one rule a line, with # comments."""

import fcntl
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from outlast.base.errors import InvalidInput
from outlast.base.folders import open_folder, replace_file
from outlast.base.records import explain
from outlast.base.text_files import read_text
from outlast.core.policy.rules import Rule

HEADER = "# Rules that Outlast allows without asking: one a line, as in exec:pytest *\n"

_COMMENT = re.compile(r"(?:^|\s)#")


def read_rules(file: Path) -> list[Rule]:
    """A file that does not exist yet has none."""
    rules = []
    for number, line in enumerate(read_text(file).split("\n") if file.exists() else (), 1):
        try:
            rules += _read_line(line)
        except ValueError as error:
            problem = explain(error) if isinstance(error, ValidationError) else error
            raise InvalidInput(f"{file}, line {number}: {problem}") from None
    return rules


def save_rules(file: Path, rules: Iterable[Rule] = ()) -> None:
    """Add the rules that the file lacks by now, leaving every byte of it as it is. It is made if missing."""
    file = file.resolve()
    with open_folder(file.parent, "") as folder:
        # The lock is on the folder, because the file is replaced.
        fcntl.flock(folder, fcntl.LOCK_EX)
        old = file.read_bytes() if (exists := file.exists()) else HEADER.encode()
        known: set[Rule] = set()
        for line in old.splitlines():
            # A mistake that was typed during the run is for the next run to report.
            with suppress(ValueError):
                known.update(_read_line(line.decode("utf-8-sig")))
        new = [_write_line(rule).encode() for rule in dict.fromkeys(rules) if rule not in known]
        if new or not exists:
            end = found[0] if (found := re.search(rb"\r\n?|\n", old)) else b"\n"
            gap = end if old and not old.endswith((b"\n", b"\r")) else b""
            replace_file(file.parent, file.name, old + gap + b"".join(line + end for line in new))


def _read_line(line: str) -> list[Rule]:
    if (line := line.strip()).startswith('"'):
        try:
            text, end = json.JSONDecoder().raw_decode(line)
        except json.JSONDecodeError:
            raise ValueError("a rule in quotes must be a JSON string") from None
        if line[end:].lstrip()[:1] not in ("", "#"):
            raise ValueError("only a # comment may follow a rule in quotes")
    else:
        if not (text := _COMMENT.split(line, maxsplit=1)[0].strip()):
            return []
        if odd := next((character for character in text if not character.isprintable()), None):
            raise ValueError(f"the rule holds the invisible character U+{ord(odd):04X}. Remove it.")
    return [Rule.model_validate(text)]


def _write_line(rule: Rule) -> str:
    text = str(rule)
    return text if text.isprintable() and not _COMMENT.search(text) else json.dumps(text)
