"""The statements that every step runs. SQLAlchemy compiles each once, and it goes straight to the driver.

On PostgreSQL, a statement whose rows nobody needs travels with the next one, so a transaction that uses
only these is two round trips. Any other statement sends what is waiting first.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import sqlalchemy as sa

Rows = Sequence[Sequence[Any]]
_Convert = Callable[[Any], Any] | None
_WAITING = "outlast_waiting"


class _Compiled(NamedTuple):
    """Each parameter has its name, the value that the statement gives it, and its conversion."""

    sql: str
    parameters: list[tuple[str, object, _Convert]]
    columns: list[_Convert]


class Prepared:
    """An insert or an update sets the columns that its values name."""

    def __init__(self, statement: sa.Select[*tuple[Any, ...]] | sa.UpdateBase) -> None:
        self._statement = statement
        self._compiled: WeakKeyDictionary[sa.Dialect, dict[tuple[str, ...], _Compiled]] = WeakKeyDictionary()

    def send(self, connection: sa.Connection, rows: Iterable[Mapping[str, object]]) -> None:
        """Run it for each row, in a transaction. A later statement may be the one to raise its error."""
        for values in rows:
            compiled = self._compile(connection.dialect, tuple(values))
            send(connection, compiled.sql, _bind(compiled, values))

    def fetch(self, connection: sa.Connection, values: Mapping[str, object]) -> Rows:
        compiled = self._compile(connection.dialect, tuple(values))
        return [
            [read(value) if read else value for read, value in zip(compiled.columns, row, strict=True)]
            for row in fetch(connection, compiled.sql, _bind(compiled, values))
        ]

    def _compile(self, dialect: sa.Dialect, names: tuple[str, ...]) -> _Compiled:
        known = self._compiled.setdefault(dialect, {})
        if names not in known:
            kind: Any = type(dialect)
            positional = kind(paramstyle="qmark" if dialect.name == "sqlite" else "numeric_dollar")
            made: Any = self._statement.compile(dialect=positional, column_keys=list(names))
            binds = [(name, made.binds[name]) for name in made.positiontup]
            columns = self._statement.selected_columns if isinstance(self._statement, sa.Select) else ()
            known[names] = _Compiled(
                made.string,
                [(name, b.value, b.type.dialect_impl(dialect).bind_processor(dialect)) for name, b in binds],
                [each.type.dialect_impl(dialect).result_processor(dialect, None) for each in columns],
            )
        return known[names]


def send(connection: sa.Connection, sql: str, parameters: Sequence[object] = ()) -> None:
    if connection.dialect.name == "sqlite":
        fetch(connection, sql, parameters)
    else:
        connection.info.setdefault(_WAITING, []).append((sql, parameters))


def fetch(connection: sa.Connection, sql: str, parameters: Sequence[object] = ()) -> Rows:
    driver: Any = connection.connection.driver_connection
    try:
        if connection.dialect.name == "sqlite":
            rows: Rows = driver.execute(sql, parameters).fetchall()
            return rows
        from .pipeline import exchange

        return exchange(driver, [*connection.info.pop(_WAITING, ()), (sql, parameters)])
    except connection.dialect.loaded_dbapi.Error as error:
        # Only this wraps the error as any other is wrapped, and drops a connection that has died.
        connection._handle_dbapi_exception(error, None, None, None, None)


def keep_order(engine: sa.Engine) -> None:
    """Send what waits before any other statement, and forget it with a transaction that is given up."""

    def send_waiting(connection: sa.Connection, *_: object) -> None:
        if waiting := connection.info.get(_WAITING):
            fetch(connection, *waiting.pop())

    sa.event.listen(engine, "before_cursor_execute", send_waiting)
    sa.event.listen(engine, "checkin", lambda _, record: record.info.pop(_WAITING, None))


def _bind(compiled: _Compiled, values: Mapping[str, object]) -> list[object]:
    return [
        convert(values.get(name, given)) if convert else values.get(name, given)
        for name, given, convert in compiled.parameters
    ]
