"""The files and folders of checkpoints. Each is kept once, however many runs have it.

An object stays for as long as a run pins it or a stored folder links to it. One that is there always has all
that is below it, since writers share a lock that the sweep takes alone.
"""

import zlib
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sa

from outlast.base.errors import OutlastError
from outlast.core.log.checkpoints import KINDS, History
from outlast.core.log.trees import Load, Tree, file_digest

from .database import Database, insert_new
from .queries import read_entries
from .schema import entries, identity, links, objects, pins, runs

BATCH = 500
_UNUSED = (
    ~sa.exists().where(pins.c.digest == objects.c.digest),
    ~sa.exists().where(links.c.child == objects.c.digest),
)
_PRESENT = sa.select(objects.c.digest).where(objects.c.digest.in_(sa.bindparam("digests", expanding=True)))
_DATA = sa.select(objects.c.data).where(objects.c.digest == sa.bindparam("digest"))


class MissingObject(OutlastError):
    def __init__(self) -> None:
        super().__init__("A part of the run's checkpoints was changed or removed in the store.")


class Packed(NamedTuple):
    digest: str
    data: bytes
    children: Collection[str]

    @classmethod
    def of(cls, digest: str, content: bytes | Tree) -> "Packed":
        if isinstance(content, Tree):
            return cls(digest, zlib.compress(content.encode(), 1), content.children)
        return cls(digest, zlib.compress(content, 1), ())


class Objects:
    """Reads objects on one connection."""

    def __init__(self, connection: sa.Connection) -> None:
        self._connection = connection
        self.tree: Load = lru_cache(256)(lambda digest: Tree.decode(self.read(digest)))

    def read(self, digest: str) -> bytes:
        try:
            data = zlib.decompress(self._connection.scalar(_DATA, {"digest": digest}) or b"")
        except zlib.error:
            raise MissingObject from None
        if not digest.endswith(file_digest(data)):
            raise MissingObject
        return data

    def missing(self, digests: Iterable[str]) -> set[str]:
        wanted = list(absent := set(digests))
        for at in range(0, len(wanted), BATCH):
            absent.difference_update(self._connection.scalars(_PRESENT, {"digests": wanted[at : at + BATCH]}))
        return absent

    def history(self, run_id: str) -> History:
        return History(read_entries(self._connection, run_id, kinds=KINDS))


def last_checkpoint(connection: sa.Connection, run_id: str) -> int | None:
    """The `seq` of its entry."""
    last: sa.Select[int] = sa.select(sa.func.max(entries.c.seq)).filter_by(run_id=run_id, kind="checkpoint")
    return connection.scalars(last).first()


def put(connection: sa.Connection, run_id: str, batch: Sequence[Packed], pinned: Collection[str]) -> None:
    """Raises `MissingObject`, and writes nothing, if what they need has been swept since it was seen."""
    connection.execute(identity.select().with_for_update(read=True))
    needed = {*pinned, *(child for each in batch for child in each.children)}
    if Objects(connection).missing(needed - {each.digest for each in batch}):
        raise MissingObject
    # In one order, so that two writers of the same files cannot deadlock.
    batch = sorted(batch, key=lambda each: each.digest)
    insert_new(connection, objects, [{"digest": each.digest, "data": each.data} for each in batch])
    rows = [{"parent": each.digest, "child": child} for each in batch for child in sorted(each.children)]
    insert_new(connection, links, rows)
    insert_new(connection, pins, [{"run_id": run_id, "digest": digest} for digest in sorted(pinned)])


async def sweep(database: Database) -> None:
    """Remove what no run needs, from the roots down."""
    await database.write(
        lambda c: c.execute(pins.delete().where(pins.c.run_id.not_in(sa.select(runs.c.run_id))))
    )
    while unused := await database.read(
        lambda c: c.scalars(sa.select(objects.c.digest).where(*_UNUSED)).all()
    ):
        for at in range(0, len(unused), BATCH):
            await database.write(_remove, unused[at : at + BATCH])


def _remove(connection: sa.Connection, digests: Sequence[str]) -> None:
    connection.execute(identity.select().with_for_update())
    still = connection.scalars(_PRESENT.where(*_UNUSED), {"digests": digests}).all()
    connection.execute(objects.delete().where(objects.c.digest.in_(still)))
    connection.execute(links.delete().where(links.c.parent.in_(still)))
