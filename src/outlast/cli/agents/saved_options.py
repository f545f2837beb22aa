"""The saved options of an `outlast run`, so that another command can serve its task queue.

The options are in QUEUE.json. The command that serves the queue holds a lock on QUEUE.lock, which the
system drops however the process ends. A detached worker describes itself in that file, and writes to
QUEUE.log.
"""

import asyncio
import contextlib
import fcntl
import json
import os
import re
import secrets
import shlex
from collections.abc import AsyncIterator, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

from outlast import settings
from outlast.base.errors import OutlastError
from outlast.base.records import InputModel
from outlast.cli.terminal import err
from outlast.store import RunInfo

T = TypeVar("T", bound=InputModel)

_NAME = re.compile(r"outlast-run-[0-9a-f]{16}")
_TRIES = 10
_MAX_NAMED = 10


class AlreadyServed(OutlastError):
    def __init__(self) -> None:
        super().__init__(
            "The command that serves this run is still alive. "
            "`outlast attach` follows the run, and lets you speak to it."
        )


class DetachedWorker(InputModel):
    """`address` is that of its Temporal server."""

    pid: int
    run_id: str
    address: str


@dataclass(frozen=True)
class PrivateQueue:
    """The task queue of one run, which no standing worker serves."""

    name: str

    @classmethod
    def new(cls) -> Self:
        return cls(f"outlast-run-{secrets.token_hex(8)}")

    @classmethod
    def of(cls, info: RunInfo) -> Self | None:
        return cls(info.task_queue) if _NAME.fullmatch(info.task_queue) else None

    @classmethod
    def all(cls) -> list[Self]:
        return [cls(file.stem) for file in sorted(settings.queue_files().glob("*.lock"))]

    def save_options(self, options: InputModel) -> None:
        draft = self._file("new")
        with open(_open_privately(draft, os.O_TRUNC), "w", encoding="ascii") as file:
            json.dump(options.model_dump(), file, default=str)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._file("json"))

    def load_options(self, kind: type[T]) -> T:
        file = self._file("json")
        try:
            return kind.model_validate(json.loads(file.read_bytes()))
        except FileNotFoundError:
            raise OutlastError(
                f"`outlast run` began this run, and its options are not in {file}. "
                "Use the machine and the OUTLAST_HOME that began it."
            ) from None
        except ValueError:
            raise OutlastError(f"The run's options in {file} are damaged. Start a new run.") from None

    def delete_files(self) -> None:
        for ending in ("json", "new", "lock", "log"):
            self._file(ending).unlink(missing_ok=True)

    @contextlib.asynccontextmanager
    async def claimed(self) -> AsyncIterator[None]:
        """Be the one command that serves the queue, or raise `AlreadyServed`."""
        with open(_open_privately(self._file("lock")), "wb") as lock:  # noqa: ASYNC230
            # A command that only looks holds the lock for a moment.
            for _ in range(_TRIES):
                if _lock(lock.fileno(), fcntl.LOCK_EX):
                    break
                await asyncio.sleep(0.05)
            else:
                raise AlreadyServed
            lock.truncate(0)
            yield

    def note_worker(self, worker: DetachedWorker) -> None:
        """Call it while the queue is `claimed`."""
        self._file("lock").write_text(worker.model_dump_json())

    def detached_worker(self) -> DetachedWorker | None:
        """The one that serves the queue now, if one does."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            return (
                None if self.unserved else DetachedWorker.model_validate_json(self._file("lock").read_bytes())
            )
        return None

    @property
    def log(self) -> Path:
        return self._file("log")

    def new_log(self) -> BinaryIO:
        """For a worker that is about to start. The queue counts as `unserved` until it has."""
        os.close(_open_privately(self._file("lock")))
        return open(_open_privately(self.log, os.O_TRUNC), "wb")

    @property
    def served(self) -> bool:
        return self._file("lock").exists() and not self.unserved

    @property
    def unserved(self) -> bool:
        """Whether a command here has served it, and none does now."""
        try:
            with self._file("lock").open("rb") as lock:
                return _lock(lock.fileno(), fcntl.LOCK_SH)
        except FileNotFoundError:
            return False

    def _file(self, ending: str) -> Path:
        return settings.queue_files() / f"{self.name}.{ending}"


def is_stranded(info: RunInfo) -> bool:
    """Whether the run is live and the command that served it is gone."""
    return info.state != "ended" and (queue := PrivateQueue.of(info)) is not None and queue.unserved


def tell_stranded(infos: Iterable[RunInfo]) -> None:
    roots = list(dict.fromkeys(info.root_id or info.run_id for info in infos if is_stranded(info)))
    for run_id in roots[:_MAX_NAMED]:
        tell_to_resume(run_id)
    if more := roots[_MAX_NAMED:]:
        err.line((f"The same goes for {len(more):,} more.", "yellow"))


def tell_to_resume(run_id: str) -> None:
    err.line((how_to_resume(run_id), "yellow"))


def how_to_resume(run_id: str) -> str:
    return (
        f"The command that served run {run_id} is gone. `outlast resume {shlex.quote(run_id)}` continues it."
    )


def _open_privately(file: Path, flags: int = 0) -> int:
    file.parent.mkdir(mode=0o700, exist_ok=True)
    return os.open(file, os.O_WRONLY | os.O_CREAT | flags, 0o600)


def _lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
