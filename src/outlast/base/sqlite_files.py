"""SQLite keeps deleted rows in its free pages and its log, until they happen to be overwritten."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from .errors import OutlastError

_PATIENCE_SECONDS = 30


@contextlib.contextmanager
def wiping(file: Path) -> Iterator[sqlite3.Connection]:
    """Open the database, and afterwards rewrite it and empty its log. Writers wait for that."""
    try:
        with contextlib.closing(sqlite3.connect(file, _PATIENCE_SECONDS, isolation_level=None)) as database:
            yield database
            database.execute("VACUUM")
            busy, _, _ = database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            if busy:
                raise sqlite3.OperationalError("another program keeps reading it")
    except sqlite3.Error as error:
        raise OutlastError(f"Deleted text may remain in {file}: {error}. Run the erase again.") from None


def wipe_free_space(file: Path) -> None:
    with wiping(file):
        pass
