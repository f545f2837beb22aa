"""Keeping what was committed at hidden paths from a command, while git goes on working.

The command gets packs without those blobs. Under each one's name git finds a short notice instead, so trees
and commits keep the real name. The packs are read-only, so no notice can be packed into the repository.
"""

import os
import re
import shutil
import subprocess
import zlib
from collections.abc import Iterable
from pathlib import Path

from outlast.base.errors import ToolError
from outlast.base.text import digest
from outlast.git.repository import Repository, inside, read_text, version_of

from .git import Tracked, git_output, in_index
from .shielding import MAX_HIDDEN, Shields
from .surveying import Survey

_SECONDS = 600
_CHANGE = re.compile(r"\s*:(\d{6}) (\d{6}) (\w+) (\w+) \w+")
_LOG = ("log", "--all", "--reflog", "--ignore-missing", "--full-history", "-m", "--root", "--no-renames")
_PRESENT = ("rev-list", "--all", "--reflog", "--indexed-objects", "--ignore-missing", "--missing=allow-any")
_POINTER = re.compile(r"^oid sha256:([0-9a-f]{64})$", re.MULTILINE)
_MAX_POINTER = 1024
_RAW = ("--raw", "--no-abbrev", "-z", "--format=", "--no-follow", "--no-show-signature", "--no-color")


def cover_history(
    repository: Repository,
    survey: Survey,
    hidden: list[str],
    tracked: list[Tracked],
    shields: Shields,
    kept: Path,
) -> list[str]:
    """Gives arguments for bubblewrap, to go after those of `shields`. `kept` is a folder of the run's own."""
    objects, folder = Path(repository.common_dir, "objects"), kept / digest(ascii(repository.git_dir))[:16]
    if objects.is_symlink() or not objects.is_dir() or shields.hides(str(objects)):
        return []
    try:
        if not (blobs := _secret_blobs(repository, survey, hidden, tracked, folder)):
            return []
        _hide_lfs_copies(repository, blobs, shields, folder)
        packs = sorted(objects.glob("pack/*.idx"))
        # A job may still have an earlier view mounted, so each stays until the run ends.
        if not (view := folder / digest(*sorted(blobs), ascii(packs))[:16]).exists():
            _make_view(repository, blobs, packs, view)
    except (OSError, subprocess.SubprocessError):
        # Git cannot read this repository, so nobody can tell which objects are safe to show.
        shields.hide([str(objects)])
        return []
    covers = {name: view / name if (view / name).exists() else objects / name for name in ("pack", "info")}
    for name in covers:
        (objects / name).mkdir(exist_ok=True)
    covers |= {name: view / "info/notices" / name for name in map(_loose, blobs) if (objects / name).exists()}
    if len(covers) > MAX_HIDDEN:
        raise ToolError(
            f"Hidden files have over {MAX_HIDDEN:,} loose objects in git. The user can run `git gc`."
        )
    arguments = []
    for name, source in covers.items():
        if not shields.hides(place := f"{objects}/{name}"):
            # This keeps the folders above from being moved, which would uncover it for a later command.
            shields.add(place, "freeze")
            arguments += ["--ro-bind", str(source), place]
    return arguments


def _secret_blobs(
    repository: Repository, survey: Survey, hidden: list[str], tracked: list[Tracked], folder: Path
) -> set[str]:
    """Every version of each path that is or would be hidden. One that is found stays hidden for the run."""
    known = set((folder / "blobs").read_text().split() if (folder / "blobs").exists() else ())
    staged = {each.blob for each in tracked if each.mode.startswith("100")}
    # History is read again only when it may have gained a version, and no command can commit one.
    signs = [version_of(f"{repository.common_dir}/{name}") for name in ("FETCH_HEAD", "logs/refs/stash")]
    if (read := folder / digest(ascii([sorted(hidden), sorted(staged), signs]))).exists():
        return known
    found = staged | _versions(repository, hidden) | _named_as_hidden(repository, survey, hidden)
    known |= found.difference(_plain_blobs(repository, hidden, found) if found - known else found)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "draft").write_text("\n".join(known))
    (folder / "draft").replace(folder / "blobs")
    read.touch()
    return known


def _versions(repository: Repository, hidden: list[str]) -> set[str]:
    if not hidden:
        return set()
    try:
        log = git_output(repository, "--literal-pathspecs", *_LOG, *_RAW, "--", *hidden, seconds=_SECONDS)
    except subprocess.CalledProcessError:
        if not any(Path(repository.common_dir).glob("objects/pack/*.promisor")):
            raise
        return set()  # A partial clone can lack the trees that a log compares.
    changes = filter(None, map(_CHANGE.fullmatch, log.split("\0")))
    return {each[side + 2] for each in changes for side in (1, 2) if each[side].startswith("100")}


def _named_as_hidden(repository: Repository, survey: Survey, hidden: list[str]) -> set[str]:
    """This finds paths that have left the workspace too, but knows each blob by only one of its paths."""
    listed = git_output(repository, *_PRESENT, "--objects", "--filter=object:type=blob", seconds=_SECONDS)
    tops = tuple(f"{path}/" for path in hidden)
    found = {
        blob
        for blob, _, path in (line.partition(" ") for line in listed.split("\n"))
        if path and (f"{path}/".startswith(tops) or survey.would_hide(f"{repository.top}/{path}"))
    }
    links = (each.blob for each in in_index(repository, ["."] if found else []) if each.mode == "120000")
    return found.difference(links)


def _hide_lfs_copies(repository: Repository, blobs: set[str], shields: Shields, folder: Path) -> None:
    """With Git LFS, a blob only points to the file's content, which is in a folder of its own."""
    if not (copies := Path(repository.common_dir, "lfs/objects")).is_dir() or shields.hides(str(copies)):
        return
    if not (pointers := folder / f"lfs-{digest(*sorted(blobs))[:16]}").exists():
        # Asking for a blob by name would have a partial clone fetch it.
        sizes = git_output(repository, "cat-file", "--batch-all-objects", "--batch-check", seconds=_SECONDS)
        rows = map(str.split, sizes.splitlines())
        small = "".join(f"{name}\n" for name, _, size in rows if name in blobs and int(size) < _MAX_POINTER)
        texts = git_output(repository, "cat-file", "--batch", data=small.encode(), seconds=_SECONDS)
        (folder / "draft").write_text("\n".join(_POINTER.findall(texts)))
        (folder / "draft").replace(pointers)
    places = (copies / oid[:2] / oid[2:4] / oid for oid in pointers.read_text().split())
    there = [str(place) for place in places if place.is_file() and not shields.hides(str(place))]
    shields.hide(there if len(there) <= MAX_HIDDEN else [str(copies)])


def _plain_blobs(repository: Repository, hidden: list[str], blobs: set[str]) -> Iterable[str]:
    """Those that are no secret: the empty one, and any that a readable file holds, as a template may."""
    same = (each.path for each in in_index(repository, ["."]) if each.blob in blobs)
    twins = [path for path in same if not any(inside(path, each) for each in hidden)]
    places = (f"{repository.top}/{path}" for path in twins[:MAX_HIDDEN])
    files = [place for place in places if os.path.realpath(place) == place and Path(place).is_file()]
    return git_output(repository, "hash-object", "--no-filters", "--stdin", "--", *files).split()


def _make_view(repository: Repository, blobs: set[str], packs: list[Path], view: Path) -> None:
    objects, draft = Path(repository.common_dir, "objects"), view.with_suffix(".draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    packed = [
        line.split()[1]
        for pack in packs
        for line in git_output(repository, "show-index", data=pack.read_bytes()).splitlines()
    ]
    # It must hold no object that is only loose, or `git prune-packed` would delete the real one.
    if not blobs.isdisjoint(packed):
        (draft / "pack").mkdir()
        name = git_output(
            repository,
            *("pack-objects", "-q", "--window=0", "--delta-base-offset", f"{draft}/pack/pack"),
            data="".join(f"{each}\n" for each in packed if each not in blobs).encode(),
            env={"GIT_OBJECT_DIRECTORY": str(draft), "GIT_ALTERNATE_OBJECT_DIRECTORIES": str(objects)},
            writable=str(draft),
            seconds=_SECONDS,
        )
        for each in name.split() if any(objects.glob("pack/*.promisor")) else ():
            (draft / f"pack/pack-{each}.promisor").touch()
    for blob in blobs:
        # Each differs, so that two versions never merge into a notice.
        notice = f"[hidden: {blob[:12]} may hold secrets]\n".encode()
        (file := draft / "info/notices" / _loose(blob)).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(zlib.compress(b"blob %d\0%s" % (len(notice), notice)))
    others = read_text(objects / "info/alternates")
    (draft / "info/alternates").write_bytes(os.fsencode(f"{objects}/info/notices\n{others}"))
    draft.rename(view)


def _loose(blob: str) -> str:
    return f"{blob[:2]}/{blob[2:]}"
