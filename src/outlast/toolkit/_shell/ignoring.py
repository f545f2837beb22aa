"""Which files git ignored when a run first ran a command. Later changes to ignore files do not count."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from outlast.git.ignoring import CACHES, is_ignored, read_rules, repository_rules
from outlast.git.index import tracked_files
from outlast.git.repository import Repository


@dataclass
class Ignored:
    """`patterns` has the text of the ignore files by their folder. Paths are absolute."""

    patterns: dict[str, str] = field(default_factory=dict)
    tracked: set[str] = field(default_factory=set)
    complete: bool = False

    def learn(self, folder: str, repository: Repository | None) -> None:
        if self.complete:
            return
        texts = [read_rules(f"{folder}/.gitignore")]
        if repository:
            texts.insert(0, repository_rules(repository))
            self.tracked.update(f"{folder}/{path}" for path in tracked_files(repository))
        if any(texts):
            self.patterns[folder] = "\n".join(texts)

    def learn_above(self, root: str) -> None:
        """For a workspace that is a folder of a checkout."""
        above = [] if self.complete else [root, *map(str, Path(root).parents)]
        for depth, folder in enumerate(above):
            if repository := Repository.at(folder):
                for each in above[1 : depth + 1]:
                    self.learn(each, repository if each == folder else None)
                return

    def has_file(self, root: str, path: str) -> bool:
        """Whether one path of the workspace is ignored and not tracked, with no survey of the rest."""
        self.learn_above(root)
        place, last = root, f"{root}/{path}"
        for name in path.split("/"):
            self.learn(place, Repository.at(place))
            if self.matches(place := f"{place}/{name}", folder=place != last):
                return last not in self.tracked
        return False

    def matches(self, path: str, *, folder: bool) -> bool:
        return path.rpartition("/")[2] in CACHES or is_ignored(self._above(path), path + "/" * folder)

    def _above(self, path: str) -> Iterator[tuple[str, str]]:
        while path := path.rpartition("/")[0]:
            if path in self.patterns:
                yield f"{path}/", self.patterns[path]
