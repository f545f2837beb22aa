"""Where git keeps a checkout's data, and which files it takes settings and commands from."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path


def inside(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def read_text(path: str | Path) -> str:
    """The start of a regular file, or nothing."""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return os.fsdecode(file.read(1 << 20))
    return ""


def version_of(path: str) -> object:
    """What differs once a file has changed."""
    with suppress(OSError):
        status = Path(path).stat()
        return status.st_ino, status.st_size, status.st_ctime_ns
    return None


def read_config(*options: str, file: str = "") -> list[tuple[str, str, str]]:
    """Each setting's file, name and value. Git runs nothing to list them."""
    command = ["git", *options, "config", *("--file", file) * bool(file), "--list", "--show-origin", "-z"]
    env = {name: value for name, value in os.environ.items() if name[:4] != "GIT_" or "_CONFIG_" in name}
    try:
        done = subprocess.run(command, cwd="/", env=env, capture_output=True, timeout=10, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return []
    fields = os.fsdecode(done.stdout).split("\0")
    return [
        (origin.removeprefix("file:"), *setting.partition("\n")[::2])
        for origin, setting in zip(fields[::2], fields[1::2], strict=False)
    ]


@dataclass(frozen=True)
class Repository:
    """`top` holds the files. `git_dir` has their index, and `common_dir` what all worktrees share."""

    top: str
    git_dir: str
    common_dir: str

    @classmethod
    def at(cls, top: str) -> "Repository | None":
        """A `.git` file is believed only when the folder that it names points back at it."""
        marker = f"{top}/.git"
        if Path(marker).is_dir():
            real = os.path.realpath(marker)
            return cls(top, real, real) if inside(real, top) else None
        if not (named := _line(marker).partition("gitdir: ")[2]):
            return None
        own = _resolve(top, named)
        if Path(own).parent.name == "worktrees" and _resolve(own, _line(f"{own}/gitdir")) == marker:
            return cls(top, own, str(Path(own).parents[1]))
        tops = [
            _resolve(own, path)
            for _, name, path in read_config(file=f"{own}/config")
            if name == "core.worktree"
        ]
        return cls(top, own, own) if top in tops or (inside(own, top) and Path(own).is_dir()) else None

    @classmethod
    def named_at(cls, top: str) -> "Repository":
        """Wherever `.git` says that it is. This is for reading names, and never for opening anything."""
        own = _resolve(top, _line(f"{top}/.git").partition("gitdir: ")[2] or ".git")
        return cls(top, own, _resolve(own, _line(f"{own}/commondir")))

    @cached_property
    def _config(self) -> list[tuple[str, str, str]]:
        return read_config(f"--git-dir={self.git_dir}")

    def setting(self, name: str) -> str:
        """As git has it outside the sandbox, where the user's own settings count too."""
        return next((value for _, key, value in reversed(self._config) if key == name), "")

    def hook_paths(self) -> Iterator[str]:
        """The paths outside `.git` that git runs or takes settings from. They need not exist."""
        hooks = f"{self.common_dir}/hooks"
        for origin, name, value in self._config:
            if name.startswith("include") and name.endswith(".path"):
                yield _resolve(str(Path(origin).parent), value)
            elif name == "core.fsmonitor" and "/" in value:
                yield _resolve(self.top, value)
            elif name == "core.hookspath" and value:
                hooks = _resolve(self.top, value)
                yield os.path.normpath(Path(self.top, value))
                # Husky's hooks are in `.husky/_`, and each runs its namesake in `.husky`.
                yield hooks.removesuffix("/_")
        yield from map(os.path.realpath, (hooks, f"{self.common_dir}/config"))
        with suppress(OSError):
            yield from (os.path.realpath(hook) for hook in Path(hooks).iterdir() if hook.is_symlink())
        if self.git_dir != f"{self.top}/.git":
            yield self.git_dir

    def hooks_in(self, root: str) -> set[str]:
        """Those of `hook_paths` that are among the workspace's files, from the workspace."""
        within = {
            path[len(root) + 1 :] for path in self.hook_paths() if inside(path, root) and path != self.top
        }
        return {path for path in within if path and ".git" not in path.split("/")}


def _line(path: str) -> str:
    return read_text(path).partition("\n")[0].replace("\0", "").strip()


def _resolve(folder: str, path: str) -> str:
    return os.path.realpath(Path(folder, os.path.expanduser(path)))  # noqa: PTH111
