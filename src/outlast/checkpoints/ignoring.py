"""Which files git would ignore in each folder of a scan, as the rules and the index are now."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from outlast.git.ignoring import CACHES, VERSION_CONTROL, Patterns, is_ignored, read_rules, repository_rules
from outlast.git.index import tracked_files
from outlast.git.repository import Repository, version_of

_ALWAYS = "\n".join((*CACHES, *VERSION_CONTROL, ".DS_Store"))
_NONE: frozenset[str] = frozenset()

# The names in each folder, by its path with a slash at the end.
Names = Mapping[str, frozenset[str]]


@dataclass(frozen=True, slots=True)
class Ignores:
    """The rules in force in one folder. All paths are absolute.

    Attributes:
        everything: The folder is ignored itself, and is entered only for what is tracked in it.
        copy: A folder, and the one whose rules hold in it.
    """

    patterns: Patterns
    tracked: Names = field(default_factory=dict)
    everything: bool = False
    copy: tuple[str, str] = ("", "")

    @classmethod
    def fresh(cls, folder: str) -> "Ignores":
        return cls(((folder, _ALWAYS),))

    @classmethod
    def above(cls, root: str, origin: str | None = None) -> "Ignores":
        """From the repository that the workspace is in, or else its `origin`, unless that ignores it all."""
        top = next(
            (each for each in (Path(root), *Path(root).parents) if os.path.lexists(each / ".git")), None
        )
        if origin and not top:
            return replace(cls.above(origin := origin.rstrip("/") + "/"), copy=(root, origin))
        ignores, folder = cls.fresh(root), f"{top}/".replace("//", "/")
        for name in Path(root).relative_to(top).parts if top else ():
            ignores = ignores.entering(
                folder, (".gitignore", ".git") if Path(folder) == top else (".gitignore",)
            )
            ignores = replace(ignores, everything=ignores.match(folder + name, is_folder=True))
            if ignores.everything and name not in ignores.tracked_in(folder):
                return cls.fresh(root)
            folder += f"{name}/"
        return ignores

    def entering(self, folder: str, names: Iterable[str]) -> "Ignores":
        ignores = _of_repository(folder) if ".git" in names else self
        if ".gitignore" in names and (text := read_rules(f"{folder}.gitignore")):
            return replace(ignores, patterns=((ignores._judged(folder), text), *ignores.patterns))
        return ignores

    def tracked_in(self, folder: str) -> frozenset[str]:
        return self.tracked.get(self._judged(folder), _NONE)

    def match(self, path: str, *, is_folder: bool) -> bool:
        return self.everything or is_ignored(self.patterns, self._judged(path) + "/" * is_folder)

    def _judged(self, path: str) -> str:
        return self.copy[1] + path.removeprefix(self.copy[0])


def by_folder(root: str, paths: Iterable[str]) -> Names:
    found: dict[str, set[str]] = {}
    for path in paths:
        rest = path.rstrip("/")
        while rest:
            rest, slash, name = rest.rpartition("/")
            if name in (names := found.setdefault(root + rest + slash, set())):
                break
            names.add(name)
    return {folder: frozenset(names) for folder, names in found.items()}


def _of_repository(folder: str) -> Ignores:
    repository = Repository.named_at(folder)
    tracked = _tracked(repository, version_of(f"{repository.git_dir}/index"))
    return Ignores(((folder, f"{_ALWAYS}\n{repository_rules(repository)}"),), tracked)


@lru_cache(maxsize=16)
def _tracked(repository: Repository, _version: object) -> Names:
    return by_folder(repository.top, tracked_files(repository))
