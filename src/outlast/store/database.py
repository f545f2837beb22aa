"""Connections, and the threads that use them."""

import asyncio
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import sqlite

from outlast.core.errors import InvalidInput

from .migrate import migrate

T = TypeVar("T")

OUTAGES = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)
_READERS = 4


class Database:
    """Runs functions on a connection, off the event loop. It connects and migrates on first use."""

    def __init__(self, url: str) -> None:
        try:
            self.url = sa.make_url(url)
        except sa.exc.ArgumentError:
            raise InvalidInput(
                "The store's address is not a database URL such as sqlite:///runs.db."
            ) from None
        if self.url.get_backend_name() != "sqlite":
            raise InvalidInput(f'The store cannot use "{self.url.drivername}". Give a sqlite:/// URL.')
        if self.url.database in (None, "", ":memory:"):
            raise InvalidInput("A store in memory would lose its runs. Give a file, as in sqlite:///runs.db.")
        self.file = Path(self.url.database or "").expanduser().resolve()
        self.files = (self.file,)
        self.shared = False
        self._engine = sa.create_engine(
            f"sqlite:///{self.file}", connect_args={"isolation_level": None, "timeout": 30}, max_overflow=-1
        )
        sa.event.listen(self._engine, "connect", _set_up_sqlite)
        # SQLite has one writer at a time. Queueing here is faster than its own busy-waiting.
        self._writers = ThreadPoolExecutor(1, "outlast-store-write")
        self._readers = ThreadPoolExecutor(_READERS, "outlast-store-read")
        self._opening = threading.Lock()
        self._open = False

    async def read(self, function: Callable[[sa.Connection], T]) -> T:
        def run() -> T:
            with self.connect() as connection:
                return function(connection)

        return await asyncio.get_running_loop().run_in_executor(self._readers, run)

    async def write(self, function: Callable[[sa.Connection], T]) -> T:
        """Run the function in one transaction."""

        def run() -> T:
            with self.connect() as connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
                result = function(connection)
                connection.commit()
                return result

        return await asyncio.get_running_loop().run_in_executor(self._writers, run)

    def connect(self) -> sa.Connection:
        if not self._open:
            with self._opening:
                if not self._open:
                    self._create_private_file()
                    migrate(self._engine, self.file)
                    self._open = True
        return self._engine.connect()

    def close(self) -> None:
        """Close the idle connections. Later use opens new ones."""
        self._engine.dispose()

    def _create_private_file(self) -> None:
        # Closing any descriptor of an open database drops the process's locks on it, hence O_EXCL.
        self.file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        try:
            os.close(os.open(self.file, os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            return


def insert_new(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert the rows whose keys are not there yet."""
    if rows:
        connection.execute(sqlite.insert(table).on_conflict_do_nothing(), rows)


def _set_up_sqlite(connection: Any, _: object) -> None:
    # A dispatch must be on disk before its tool runs, or a power cut could repeat the tool.
    connection.execute("PRAGMA synchronous=FULL")
