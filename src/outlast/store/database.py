"""Connections, and the threads that use them."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sa

from outlast.base.text import scrub

from . import prepared
from .backends import Backend, backend_of
from .errors import StoreError, StoreUnavailable
from .keys import Keyring
from .migrate import migrate
from .sealed import attach
from .writer import GroupWriter

T = TypeVar("T")
P = ParamSpec("P")
Query = Callable[Concatenate[sa.Connection, P], T]

_READERS = 4
# A deadlock, and a lock that was not free in time.
_CONTENDED = ("40P01", "55P03")
_CONTENDED_RETRIES = 5


class Database:
    """Runs functions on a connection, off the event loop. It connects and migrates on first use.

    `upgrade` finishes a migration, once the content can be decrypted.
    An error of the database leaves here as a `StoreError`.

    Attributes:
        url: The address, which shows no password.
        shared: Whether workers on other machines can reach it.
        files: Where it is on this machine.
    """

    def __init__(self, url: str, keys: Sequence[str | bytes], upgrade: Callable[[Backend], None]) -> None:
        self._backend = backend = backend_of(url)
        self.url, self.shared, self.files = backend.url, backend.shared, backend.files
        self._writers = ThreadPoolExecutor(backend.writers, "outlast-store-write")
        self._group = GroupWriter(self.connect, *backend.begin) if backend.writers == 1 else None
        self._readers = ThreadPoolExecutor(_READERS, "outlast-store-read")
        self._keyring = Keyring(backend, keys)
        attach(backend.engine, self._keyring)
        self._opening = threading.Lock()
        self._open = False
        self._upgrade = upgrade

    async def read(self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        def run() -> T:
            with self.connect() as connection:
                return query(connection, *args, **kwargs)

        return await with_store_errors(asyncio.get_running_loop().run_in_executor(self._readers, run))

    async def write(self, query: Query[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run the query in one transaction, and again if that loses a contest for a lock."""
        if self._group:
            return await with_store_errors(self._group.submit(lambda c: query(c, *args, **kwargs)))

        def run() -> T:
            with self.connect() as connection:
                for statement in self._backend.begin:
                    prepared.send(connection, statement)
                result = query(connection, *args, **kwargs)
                prepared.fetch(connection, "COMMIT")
                return result

        loop = asyncio.get_running_loop()
        for _ in range(_CONTENDED_RETRIES):
            try:
                return await with_store_errors(loop.run_in_executor(self._writers, run))
            except StoreUnavailable as error:
                if getattr(error.orig, "sqlstate", None) not in _CONTENDED:
                    raise
        return await with_store_errors(loop.run_in_executor(self._writers, run))

    def connect(self) -> sa.Connection:
        if not self._open:
            with self._opening:
                if not self._open:
                    migrate(self._backend)
                    self._keyring.open()
                    self._upgrade(self._backend)
                    self._open = True
        return self._backend.engine.connect()

    def close(self) -> None:
        """Close the idle connections. Later use opens new ones."""
        if self._group:
            self._group.close()
        self._backend.engine.dispose()


async def with_store_errors(work: Awaitable[T]) -> T:
    try:
        return await work
    except (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError) as error:
        raise StoreUnavailable(None, None, getattr(error, "orig", error)) from error
    except sa.exc.DBAPIError as error:
        raise StoreError(None, None, error.orig or error) from error


def insert_new(connection: sa.Connection, table: sa.Table, rows: list[dict[str, Any]]) -> None:
    """Insert the rows whose keys are not there yet."""
    if rows:
        # The engine has imported its own dialect, and the other stays unloaded.
        dialect = getattr(sa.dialects, connection.dialect.name)
        connection.execute(dialect.insert(table).on_conflict_do_nothing(), rows)


def storable(text: str) -> str:
    """Text for a column or a comparison, where PostgreSQL takes no NUL. JSON and bytes keep theirs."""
    return scrub(text).replace("\0", "\N{REPLACEMENT CHARACTER}")
