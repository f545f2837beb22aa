"""Text that a model or a tool is still streaming. It is marked by the claim of its attempt."""

from collections.abc import Iterable
from typing import NamedTuple

import sqlalchemy as sa

from . import codec
from .database import insert_new
from .prepared import Prepared
from .schema import deltas

_DROP = Prepared(deltas.delete().where(deltas.c.run_id == sa.bindparam("run")))


class Delta(NamedTuple):
    """`start` is the position of its first character in the reply."""

    run_id: str
    claim: int
    start: int
    text: str


def write_deltas(connection: sa.Connection, batch: Iterable[Delta]) -> None:
    insert_new(
        connection, deltas, [{**each._asdict(), "text": codec.encode_text(each.text)} for each in batch]
    )


def read_deltas(connection: sa.Connection, run_id: str, claim: int, start: int = 0) -> str:
    """The text from `start` on, as far as it has no gap."""
    where = (deltas.c.run_id == run_id, deltas.c.claim == claim, deltas.c.start >= start)
    pieces = []
    for row in connection.execute(deltas.select().where(*where).order_by("start")).all():
        if row.start != start:
            break
        pieces.append(codec.decode_text(row.text))
        start += len(pieces[-1])
    return "".join(pieces)


def drop_deltas(connection: sa.Connection, run_id: str) -> None:
    _DROP.send(connection, [{"run": run_id}])
