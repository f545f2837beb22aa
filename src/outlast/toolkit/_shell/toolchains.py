"""The folders outside the system that the programs on PATH, and a project's .venv, need to run."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from .sandbox import search_path

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store")
# A toolchain's folder may also hold tokens, as ~/.cargo does, so only these parts of it are shown.
_PARTS = (
    *("bin", "sbin", "condabin", "shims", "lib", "lib64", "libexec", "include", "share", "conda-meta"),
    *("versions", "version", "installs", "plugins", "pyenv.d", "pyvenv.cfg", "registry", "Cellar", "opt"),
    "ssl/cacert.pem",
)
_LOCAL_PARTS = ("lib", "share/uv/python", "share/uv/tools", "share/pipx/venvs", "pipx/venvs")
_MAX_LINKS = 8


def toolchains(workspace: Path) -> Iterator[Path]:
    """Paths to show read-only. Some may not exist, and some lie inside others."""
    folders = {Path(entry) for entry in search_path()}
    folders = {folder for folder in folders if not folder.is_relative_to(workspace)}
    for folder in list(folders):
        if folder == Path("/usr/local/bin") or not _is_system(folder):
            with suppress(OSError), os.scandir(folder) as entries:
                for program in [hop for entry in entries if entry.is_symlink() for hop in _hops(Path(entry))]:
                    if program.parent.name == "bin":
                        folders.add(program.parent)
                    elif program.is_file():
                        yield program
    # A command can rewrite the project's links, so they count only when they lead to a real Python.
    folders |= {hop.parent for hop in _hops(workspace / ".venv/bin/python") if _is_python(hop, workspace)}
    folders |= {hop.parent for hop in _base_python(workspace / ".venv") if _is_python(hop, workspace)}
    for folder in folders:
        if not _is_system(folder):
            yield from _parts(folder)


def _parts(folder: Path) -> Iterator[Path]:
    home, prefix = Path.home(), folder.parent
    if home.is_relative_to(folder):
        return
    yield folder
    if prefix == home / ".local":
        yield from (prefix / part for part in _LOCAL_PARTS)
    elif folder.name in ("bin", "sbin", "shims", "condabin") and not home.is_relative_to(prefix):
        yield from (prefix / part for part in _PARTS)
        if (prefix / "pkg/tool").is_dir() or (prefix / "jmods").is_dir():  # Go and Java need all of theirs
            yield prefix
    if os.path.lexists(folder / "rustup"):
        rustup = Path(os.environ.get("RUSTUP_HOME") or home / ".rustup")
        yield from (rustup / "toolchains", rustup / "settings.toml")


def _hops(link: Path) -> Iterator[Path]:
    """Each path that a chain of links passes through."""
    with suppress(OSError):
        for _ in range(_MAX_LINKS):
            link = Path(os.path.normpath(link.parent / link.readlink()))
            yield link


def _base_python(venv: Path) -> Iterator[Path]:
    """The interpreter that a virtual environment names, which one made of copies needs too."""
    config = venv / "pyvenv.cfg"
    with suppress(OSError):
        if config.is_file() and config.stat().st_size < 65536:
            for home in re.findall(r"(?m)^home *= *(/[^\0\n]*)$", config.read_text(errors="replace")):
                yield Path(os.path.normpath(home.strip())) / "python3"


def _is_python(program: Path, workspace: Path) -> bool:
    prefix = program.parent.parent
    with suppress(OSError, RuntimeError):
        return (
            program.parent.name == "bin"
            and not any(path.is_relative_to(workspace) for path in (prefix, prefix.resolve()))
            and any(prefix.glob("lib*/py*/os.py"))
        )
    return False


def _is_system(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in SYSTEM)
