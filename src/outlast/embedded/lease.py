"""Sharing the data folder's one server between processes.

A lease is a shared lock on one file, so the system takes it back when its holder dies.
Every start and stop happens under a second, exclusive lock.
"""

import asyncio
import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import BinaryIO

from outlast.embedded.access import Access
from outlast.embedded.dev_server import DevServer, ServerInfo
from outlast.embedded.errors import TemporalUnavailable
from outlast.settings import home


def server() -> ServerInfo | None:
    """This data folder's embedded server, if it is running."""
    return DevServer(_folder()).info()


def access() -> Access:
    return Access(_folder())


def down() -> bool:
    """Stop this data folder's embedded server, whoever is using it. False if it was not running."""
    folder = _folder()
    with _turn(folder):
        return DevServer(folder).stop()


@contextmanager
def lease(*, keep: bool) -> Iterator[ServerInfo]:
    """Share or start the server. The last holder stops it, unless a holder has asked to keep it."""
    folder = _folder()
    dev_server, kept, holders = DevServer(folder), folder / "keep", folder / "leases"
    holders.touch(mode=0o600)
    with holders.open("rb") as held:
        with _turn(folder):
            if dev_server.info() is None:
                kept.unlink(missing_ok=True)
                access().set_open(False)
            used = (folder / "temporal.db").exists()
            info = dev_server.start()
            if not access().has_key:
                if used:
                    _admit_existing(info, held)
                access().make_key()
            if keep:
                kept.touch(mode=0o600)
            fcntl.flock(held, fcntl.LOCK_SH)
        try:
            yield info
        finally:
            # A scratch data folder may be gone by now.
            if folder.exists():
                with _turn(folder):
                    if _release(held) and not kept.exists():
                        dev_server.stop()


def _admit_existing(info: ServerInfo, held: BinaryIO) -> None:
    from outlast.embedded.closing import admit_existing

    # Such a holder would go on writing plain payloads, which nothing could replay afterwards.
    if not _release(held):
        raise TemporalUnavailable(
            "An earlier release of Outlast is using the embedded server. Stop its workers, then try again."
        )
    asyncio.run(admit_existing(access(), info.address))


def _release(held: BinaryIO) -> bool:
    """Give up a lease, and say whether it was the last."""
    try:
        fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    finally:
        fcntl.flock(held, fcntl.LOCK_UN)
    return True


def _folder() -> Path:
    folder = home() / "temporal"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def _turn(folder: Path) -> AbstractContextManager[object]:
    # A command that only looks for the server is spared this import.
    from filelock import FileLock

    return FileLock(folder / "server.lock", mode=0o600)
