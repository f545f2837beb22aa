"""Which files git ignored when a run first ran a command. Later changes to ignore files do not count."""

from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from outlast.toolkit._files.walking import SKIPPED, ignore_spec
from outlast.toolkit.repository import Repository, read_text

from .git import tracked_files, user_excludes

# These ignore themselves with a file of their own, or are made where there is no repository.
_CACHES = SKIPPED - {".git", ".hg", ".svn"}


@dataclass
class Ignored:
    """`patterns` has the text of the ignore files by their folder. Paths are absolute."""

    patterns: dict[str, str] = field(default_factory=dict)
    tracked: set[str] = field(default_factory=set)
    complete: bool = False
    _specs: dict[str, GitIgnoreSpec] = field(default_factory=dict)

    def learn(self, folder: str, repository: Repository | None) -> None:
        if self.complete:
            return
        texts = [read_text(f"{folder}/.gitignore")]
        if repository:
            texts[:0] = [user_excludes(repository), read_text(f"{repository.common_dir}/info/exclude")]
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

    def matches(self, path: str, *, folder: bool) -> bool:
        above, _, name = path.rpartition("/")
        if name in _CACHES:
            return True
        while above:
            if above in self.patterns:
                if above not in self._specs:
                    text = self.patterns[above].encode(errors="replace").decode()
                    self._specs[above] = ignore_spec(text.splitlines())
                found = self._specs[above].check_file(
                    path[len(above) + 1 :].encode(errors="replace").decode() + "/" * folder
                )
                if found.include is not None:
                    return found.include
            above = above.rpartition("/")[0]
        return False
