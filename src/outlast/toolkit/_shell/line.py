"""What a line of bash is known to do, and the folders that it may do it in."""

import posixpath
import re
from dataclasses import dataclass, field

from outlast.base.text import clip
from outlast.toolkit.paths import PathAct

from .programs import Program
from .words import Redirect, Word

DISAGREE = "bash may read it differently from the parser"
_MAX_FOLDERS = 16
_ACTS: dict[str, tuple[PathAct, ...]] = {
    "<": ("read",),
    "<>": ("read", "write"),
    "<<": (),
    "<<-": (),
    "<<<": (),
}

# The folders that the shell may be in, from the workspace. None is one that cannot be known.
Folders = frozenset[str | None]


@dataclass(slots=True)
class Line:
    """`files` are redirects' paths, which are absolute or start from the folder that the line starts in.

    `doubts` say why it may run a command that is not listed. `computed` says why its arguments and
    redirects, or how often its commands run, are not known until it runs.
    """

    programs: list[Program] = field(default_factory=list)
    files: list[tuple[PathAct, str]] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    computed: list[str] = field(default_factory=list)

    def add_redirect(self, redirect: Redirect, here: Folders) -> None:
        path, acts = redirect.target.value, _ACTS.get(redirect.operator, ("write",))
        if not acts or (redirect.operator in ("<&", ">&") and re.fullmatch(r"[0-9]+-?|-", path)):
            return
        # Bash expands the file after `>&` twice, and reads `>&-x` as `>&- x`.
        if redirect.operator in ("<&", ">&") and not re.fullmatch(r"[\w./][\w./-]*", path):
            self.doubts.append(DISAGREE)
        for folder in [""] if path.startswith("/") else sorted(here, key=str):
            if folder is None or not redirect.target.literal:
                self.computed.append(f'where "{clip(path, 60)}" leads is not known until it runs')
            else:
                self.files += [(act, posixpath.join(folder, path)) for act in acts]


def either(one: Folders, other: Folders) -> Folders:
    return one | other if len(one | other) <= _MAX_FOLDERS else frozenset({None})


def change_folder(here: Folders, arguments: list[Word]) -> Folders:
    if len(arguments) != 1 or not arguments[0].literal or arguments[0].value.startswith("-"):
        return frozenset({None})
    paths = [None if folder is None else posixpath.join(folder, arguments[0].value) for folder in here]
    # `cd` drops `link/..` as text, and follows the link only if that fails.
    return frozenset(paths) | {path and posixpath.normpath(path) for path in paths}
