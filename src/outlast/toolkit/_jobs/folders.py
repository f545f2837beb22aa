"""Where a machine keeps its runs' /tmp folders and their caches.

    workers/WORKER/RUN-KEY/   A worker holds a lock on its own folder for as long as it lives.
        tmp/, id              The run's /tmp, and what tells it from an earlier one.
        background            Background jobs hold a shared lock on it, and stop when it has a reason in it.
    caches/KEY/
        files/, runs          The cache, and the runs that have used it.

So the workers of one machine can take over a run's /tmp, and can stop each other's jobs.
"""

import fcntl
import os
import secrets
import subprocess
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from outlast.base.text import digest

CACHE_SECONDS = 30 * 86400
_STOP_SECONDS = 30
_MOVED = "because the run moved to another worker"


class Folders:
    """One worker's view of them. Nothing is made until a run needs it."""

    def __init__(self, root: Path) -> None:
        self._workers, self._caches = root / "workers", root / "caches"
        self._own = self._workers / secrets.token_hex(8)
        self._lock: int | None = None
        self._making = threading.Lock()

    @classmethod
    def of(cls, store: object, home: Path) -> "Folders":
        return cls(home / "sandboxes" / digest(repr(store))[:16])

    def claim(self, run_id: str, key: str) -> Path:
        """The folder for a run, taken over from another worker if one has it."""
        folder = self._home() / f"{digest(run_id)[:16]}-{key[:16]}"
        for other in list(self._workers.glob(f"*/{folder.name}")):
            with suppress(OSError):
                stop_jobs(other, _MOVED)
                other.rename(folder)
        (folder / "tmp").mkdir(parents=True, exist_ok=True)
        if not (folder / "id").exists():
            (folder / "id").write_text(secrets.token_hex(8))
        return folder

    def stop_background(self, run_id: str, why: str) -> None:
        """Stop a run's background jobs on every worker of this machine."""
        for folder in self._workers.glob(f"*/{digest(run_id)[:16]}-*"):
            stop_jobs(folder, why)

    def cache(self, run_id: str, key: str) -> Path:
        folder = self._caches / key[:32]
        (folder / "files").mkdir(parents=True, exist_ok=True)
        with (folder / "runs").open("a") as runs:
            runs.write(f"{run_id}\n")
        return folder / "files"

    def caches(self) -> Iterator[tuple[Path, set[str], bool]]:
        """Each cache, the runs that have used it, and whether it has lain unused for too long."""
        for runs in self._caches.glob("*/runs"):
            with suppress(OSError):
                old = time.time() - runs.stat().st_mtime > CACHE_SECONDS
                yield runs.parent, set(runs.read_text().splitlines()), old

    def forget(self, run_ids: Collection[str]) -> None:
        """Remove the runs' /tmp folders, and empty the caches that they could write to."""
        names = {digest(run_id)[:16] for run_id in run_ids}
        for folder in list(self._workers.glob("*/*-*")):
            if folder.name.partition("-")[0] in names:
                stop_jobs(folder, "because the run was erased")
                self.discard(folder)
        for folder, users, _ in list(self.caches()):
            if not (others := users.difference(run_ids)):
                self.discard(folder)
            elif others != users:
                # A worker finds the runs that were cut off by this list.
                self.discard(folder / "files")
                with suppress(FileNotFoundError):
                    (folder / "runs").write_text("".join(f"{each}\n" for each in others))

    def discard(self, folder: Path) -> None:
        """Remove a folder. It leaves its place at once, so that nobody takes over half of it."""
        with suppress(FileNotFoundError):
            remove(folder.rename(self._home() / secrets.token_hex(8)))

    def remove_abandoned(self) -> None:
        """Remove what killed workers have left."""
        for folder in list(self._workers.glob("[!.]*")):
            with suppress(OSError), ExitStack() as stack:
                stack.callback(os.close, lock := os.open(folder, os.O_RDONLY))
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self.discard(folder)

    def close(self) -> None:
        if self._lock is not None:
            remove(self._own)
            os.close(self._lock)
            self._lock = None

    def _home(self) -> Path:
        with self._making:
            if self._lock is None:
                # It gets its name only when it is locked.
                (new := self._own.with_name(f".{self._own.name}")).mkdir(mode=0o700, parents=True)
                fcntl.flock(lock := os.open(new, os.O_RDONLY), fcntl.LOCK_EX)
                new.rename(self._own)
                self._lock = lock
        return self._own


def join_background(folder: Path, stack: ExitStack) -> Callable[[], str]:
    """Count as a background job until `stack` closes. The function gives any reason to stop."""
    stack.callback(os.close, file := os.open(folder / "background", os.O_RDONLY | os.O_CREAT))
    fcntl.flock(file, fcntl.LOCK_SH)
    return lambda: os.pread(file, 1000, 0).decode()


def stop_jobs(folder: Path, why: str) -> None:
    """Stop the background jobs of the run that has this folder, and wait until they have gone."""
    with suppress(FileNotFoundError), (folder / "background").open("r+b", buffering=0) as file:
        file.write(why.encode())
        for _ in range(_STOP_SECONDS * 50):
            with suppress(BlockingIOError):
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                (folder / "background").unlink()
                return
            time.sleep(0.02)
        raise TimeoutError("A worker on this machine does not stop the run's background jobs.")


def remove(folder: Path) -> None:
    """A command can leave folders that are read-only, or nested too deeply for `shutil.rmtree`."""
    script = 'rm -rf "$0" || { chmod -R u+rwx "$0"; rm -rf "$0"; }'
    subprocess.run(["/bin/sh", "-c", script, folder], capture_output=True, check=False)
