"""The little that differs between SQLite and PostgreSQL: connecting, beginning and locking for a migration.

Connections commit each statement by themselves, so a reader never holds a transaction open.
"""

import contextlib
import os
import select
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from outlast.base.errors import InvalidInput, OutlastError
from outlast.base.extras import require

from .prepared import keep_order

_EXAMPLES = "sqlite:///runs.db or postgresql://user:password@host/database"
_CONNECTING = {
    "application_name": "outlast",
    "connect_timeout": "5",
    "keepalives_idle": "10",
    "keepalives_interval": "5",
    "keepalives_count": "3",
    "tcp_user_timeout": "25000",
}
_MIGRATION_LOCK = int.from_bytes(b"outlast")
_READ_ONLY = "25006"
_SILENT = "25P03"


class Sqlite:
    # SQLite has one writer at a time. Queueing for one thread is faster than its own busy-waiting.
    writers = 1
    shared = False
    begin: tuple[str, ...] = ("BEGIN IMMEDIATE",)

    def __init__(self, url: sa.URL) -> None:
        if url.database in (None, "", ":memory:"):
            raise InvalidInput("A store in memory would lose its runs. Give a file, as in sqlite:///runs.db.")
        self._file = Path(url.database or "").expanduser().resolve()
        self.url = url
        self.files: tuple[Path, ...] = (self._file,)
        self.engine = sa.create_engine(
            f"sqlite:///{self._file}",
            connect_args={"isolation_level": None, "timeout": 30},
            max_overflow=-1,
            hide_parameters=True,
        )
        sa.event.listen(self.engine, "do_connect", self._create_private_file)
        sa.event.listen(self.engine, "connect", _sync_fully)

    @contextlib.contextmanager
    def migrating(self, connection: sa.Connection) -> Iterator[None]:
        from filelock import FileLock

        with FileLock(f"{self._file}.lock", mode=0o600):
            connection.exec_driver_sql("PRAGMA journal_mode=WAL")
            connection.exec_driver_sql(self.begin[0])
            yield

    def _create_private_file(self, *_: object) -> None:
        # Closing any descriptor of an open database drops the process's locks on it, hence O_EXCL.
        self._file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with contextlib.suppress(FileExistsError):
            os.close(os.open(self._file, os.O_CREAT | os.O_EXCL, 0o600))


class Postgres:
    writers = 8
    shared = True
    files: tuple[Path, ...] = ()
    # The server takes a frozen worker's locks back, whether it is silent or has stopped reading.
    # Its transactions that queue for a lock give up sooner, or each would hold that lock in turn.
    begin = (
        "BEGIN ISOLATION LEVEL READ COMMITTED",
        "SELECT set_config('idle_in_transaction_session_timeout', '10s', true),"
        " set_config('tcp_user_timeout', '10s', true), set_config('lock_timeout', '4s', true)",
    )

    def __init__(self, url: sa.URL) -> None:
        if "@" in f"{url.host}{url.database}":
            raise InvalidInput('The store\'s address has more than one "@". In a password, write it as %40.')
        self.url = url.difference_update_query([key for key in url.query if "password" in key.lower()])
        self.engine = sa.create_engine(
            url.set(
                drivername="postgresql+psycopg",
                query={**_CONNECTING, **url.query, "client_encoding": "utf8"},
            ),
            isolation_level="AUTOCOMMIT",
            # Behind a pooler such as PgBouncer, each transaction may get another session. So nothing here
            # outlives one: no prepared statement, and no setting or lock of the session's.
            connect_args={"prepare_threshold": None},
            pool_size=12,
            pool_use_lifo=True,
            use_native_hstore=False,
            hide_parameters=True,
        )
        # Otherwise many rows go as a pipeline, and no timeout ends a client that freezes inside one.
        self.engine.dialect.use_insertmanyvalues_wo_returning = True
        sa.event.listen(self.engine, "handle_error", _name_outage)
        sa.event.listen(self.engine, "checkout", _refuse_if_closed)
        keep_order(self.engine)

    @contextlib.contextmanager
    def migrating(self, connection: sa.Connection) -> Iterator[None]:
        encoding = connection.exec_driver_sql("SHOW server_encoding").scalar()
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise OutlastError(
                f"The store's database is in {encoding}, which cannot hold all text. "
                "Create one with ENCODING 'UTF8'."
            )
        connection.exec_driver_sql(";".join([*self.begin, "SET LOCAL lock_timeout = 0"]))
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
        yield


Backend = Sqlite | Postgres


def backend_of(address: str) -> Backend:
    """No message here repeats the address, which may hold a password."""
    try:
        url = sa.make_url(address)
    except (sa.exc.ArgumentError, ValueError):
        raise InvalidInput(f"The store's address is not a database URL such as {_EXAMPLES}.") from None
    if url.get_backend_name() == "sqlite":
        return Sqlite(url)
    if url.drivername in ("postgresql", "postgres", "postgresql+psycopg"):
        require("postgres", "A store on PostgreSQL")
        return Postgres(url)
    raise InvalidInput(f'The store cannot use "{url.drivername}". Give a URL such as {_EXAMPLES}.')


def _sync_fully(connection: Any, _: object) -> None:
    # A dispatch must be on disk before its tool runs, or a power cut could repeat the tool.
    connection.execute("PRAGMA synchronous=FULL")


def _refuse_if_closed(connection: Any, *_: object) -> None:
    """An idle connection has something to read only once the server has ended it. A ping costs a trip."""
    poll = select.poll()
    poll.register(connection.fileno(), select.POLLIN)
    if poll.poll(0):
        raise sa.exc.DisconnectionError


def _name_outage(context: sa.engine.ExceptionContext) -> Exception | None:
    """The driver calls a killed transaction, and a primary that has become a standby, internal errors."""
    error = context.original_exception
    if "unsupported startup parameter" in str(error):
        return InvalidInput(
            'The store is behind a pooler that refuses "options" in its address. Leave that out, and give '
            "the setting to the database's user instead, as in ALTER ROLE outlast SET search_path = agents."
        )
    if getattr(error, "sqlstate", None) in (_READ_ONLY, _SILENT):
        context.is_disconnect = True
    if context.is_disconnect and isinstance(error, Exception):
        return sa.exc.OperationalError(None, None, error, connection_invalidated=True)
    return None
