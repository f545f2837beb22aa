"""Git's ignore rules: which files hold them, and what they match."""

import os
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from outlast.base.folders import open_in

from .repository import Repository, version_of

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# Ignored in any folder. These ignore themselves with a file of their own, or are made outside repositories.
CACHES = (
    *(".venv", "node_modules", "__pycache__", ".cache", ".tox", ".nox"),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis"),
)
VERSION_CONTROL = (".git", ".hg", ".svn")
MAX_RULES = 1 << 20

# The text of each ignore file with the prefix of the paths that it governs, innermost first.
Patterns = tuple[tuple[str, str], ...]


def is_ignored(patterns: Iterable[tuple[str, str]], path: str) -> bool:
    """A folder's path ends with a slash."""
    for prefix, text in patterns:
        name = os.fsencode(path[len(prefix) :]).decode(errors="backslashreplace")
        if (verdict := _spec(text).check_file(name).include) is not None:
            return verdict
    return False


def rules_text(data: bytes) -> str:
    return data.decode("utf-8-sig", "backslashreplace").replace("\0", "")


def read_rules(path: str | Path) -> str:
    """Like git, this does not follow a link."""
    with suppress(OSError), open_in(None, str(path)) as file:
        return rules_text(file.read(MAX_RULES))
    return ""


def user_rules(repository: Repository) -> str:
    return read_rules(_user_file(repository, version_of(f"{repository.common_dir}/config")))


def repository_rules(repository: Repository) -> str:
    """The rules for a whole checkout, which its `.gitignore` files override."""
    return f"{user_rules(repository)}\n{read_rules(f'{repository.common_dir}/info/exclude')}"


def compile_rules(lines: Iterable[str]) -> "GitIgnoreSpec":
    """RE2 matches in linear time, where a pattern with many stars would hang Python's engine."""
    # A worker whose agents have no workspace is spared its memory.
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(lines, backend="re2")


@lru_cache(maxsize=64)
def _user_file(repository: Repository, _version: object) -> str:
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    named = os.path.expanduser(repository.setting("core.excludesfile") or default)  # noqa: PTH111
    return os.path.realpath(Path(repository.top, named))


@lru_cache(maxsize=1024)
def _spec(text: str) -> "GitIgnoreSpec":
    """Git passes over a line that it cannot read, and obeys the rest."""

    def compiled(lines: Iterable[str]) -> "GitIgnoreSpec | None":
        with suppress(Exception):
            return compile_rules(lines)
        return None

    lines = text.splitlines()
    return compiled(lines) or compiled(line for line in lines if compiled([line])) or compile_rules([])
