"""Checking a run's record against its hash chain, and a receipt against the record."""

from itertools import takewhile

import sqlalchemy as sa

from outlast.base.errors import UnreadableRecord
from outlast.base.records import Record
from outlast.core.log import entries as e
from outlast.core.log.receipts import KINDS, Receipt, differences, receipt_of

from . import codec, projection
from .blobs import blob_is_whole
from .database import storable
from .fold import Folded, link
from .objects import MissingObject, Objects
from .queries import LAST_SEQ, endings, hash_at, read_entries, read_rows
from .schema import entries, runs

_SUMMED_UP = ("state", "outcome", "ok", "turns", "input_tokens", "output_tokens", "cost_usd", "agent")


class Verification(Record):
    """`entries` were found whole. `problem` says what is wrong and where, and `seq` at which entry."""

    run_id: str
    ok: bool
    entries: int
    head: str
    problem: str | None = None
    seq: int | None = None


class _Broken(Exception):
    """Its arguments are the problem, and the entry at which it is."""


def make_receipt(connection: sa.Connection, run_id: str, ended: e.Ended) -> Receipt:
    before = takewhile(lambda entry: entry.seq < ended.seq, read_entries(connection, run_id, kinds=KINDS))
    head = connection.scalars(sa.select(entries.c.hash).filter_by(run_id=run_id, seq=ended.seq)).one()
    return receipt_of(list(before), ended, head, Objects(connection).tree)


def verify(connection: sa.Connection, run_id: str, receipt: Receipt | None = None) -> Verification:
    folded, problem, seq = Folded(run_id), None, None
    try:
        for child in _check_chain(connection, folded):
            _check_child(connection, child)
        if receipt:
            _check_receipt(connection, receipt, folded.seq)
    except _Broken as broken:
        problem, seq = broken.args
    return Verification(
        run_id=run_id, ok=not problem, entries=folded.seq, head=folded.head, problem=problem, seq=seq
    )


def _check_chain(connection: sa.Connection, folded: Folded) -> list[e.Joined]:
    """Returns the last word on each of the run's own sub-agents."""
    joined: dict[str, e.Joined] = {}
    whole: set[str] = set()
    run_id = storable(folded.run_id)
    # One statement reads both, so that they agree while the run goes on.
    last = sa.select(sa.func.max(entries.c.seq)).filter_by(run_id=run_id).scalar_subquery()
    run = connection.execute(sa.select(runs, last.label("last")).where(runs.c.run_id == run_id)).first()
    if run is None:
        raise _Broken("The run is not in the store.", None)
    for row in read_rows(connection, folded.run_id, -LAST_SEQ, entries.c.seq <= (run.last or 0)):
        seq = folded.seq + 1
        if row.seq != seq:
            raise _Broken(f"Entry {seq} is missing.", seq)
        if not isinstance(row.body, str) or link(folded.head, folded.run_id, row.body) != row.hash:
            raise _Broken(f"Entry {seq} was changed: it does not match its hash.", seq)
        try:
            # Past an entry of a later release, only the stored bytes can be checked, not what they add up to.
            if isinstance(entry := codec.decode_entry(row.body), e.Unknown):
                folded.unreadable = seq
            folded.take(entry, row.body)
        except (UnreadableRecord, KeyError):
            raise _Broken(f"Entry {seq} does not fit the entries before it.", seq) from None
        kind = entry.stored.get("kind") if isinstance(entry, e.Unknown) else entry.kind
        if (entry.seq, kind, entry.turn) != (row.seq, row.kind, row.turn):
            raise _Broken(f"Entry {seq} was changed: it is filed under another kind or turn.", seq)
        blob = entry.parcel if isinstance(entry, e.Returned) else None
        if blob and not blob_is_whole(connection, folded.run_id, blob):
            raise _Broken(f"The result that entry {seq} stands for was changed or removed.", seq)
        for name, key in (
            entry.setup.parts.items() if isinstance(entry, e.ModelCalled) and entry.setup else ()
        ):
            if key not in whole and not blob_is_whole(connection, folded.run_id, key):
                raise _Broken(f"The {name} that entry {seq} stands for were changed or removed.", seq)
            whole.add(key)
        if isinstance(entry, e.Joined):
            joined[entry.run_id] = entry
        elif isinstance(entry, e.Forked):
            joined.clear()
    if folded.seq < run.seq:
        raise _Broken(f"Entries {folded.seq + 1} to {run.seq} were cut off.", folded.seq + 1)
    if folded.seq > run.seq:
        raise _Broken(f"Entries from {run.seq + 1} on were added past the run's head.", run.seq + 1)
    if folded.head != run.head:
        problem = f"Entry {folded.seq}, or one before it, was rewritten: the run has another head."
        raise _Broken(problem, folded.seq)
    summed = projection.run_row(folded.state) if folded.state and not folded.unreadable else {}
    if wrong := [name for name in _SUMMED_UP if name in summed and summed[name] != getattr(run, name)]:
        raise _Broken(f"The run's {wrong[0]} is not what its {folded.seq} entries add up to.", folded.seq)
    return list(joined.values())


def _check_child(connection: sa.Connection, child: e.Joined) -> None:
    rewritten = hash_at(connection, child.run_id, child.head_seq) != child.head
    if problem := verify(connection, child.run_id).problem or (rewritten and "Its chain was rewritten."):
        raise _Broken(f'In sub-agent "{child.run_id}", which entry {child.seq} pins: {problem}', child.seq)


def _check_receipt(connection: sa.Connection, receipt: Receipt, count: int) -> None:
    ended = next((each for each in endings(connection, receipt.run_id) if each.seq == receipt.seq), None)
    if ended is None:
        problem = f"The receipt's seq is {receipt.seq}, which ends no segment of the {count} entries."
        raise _Broken(problem, receipt.seq)
    try:
        real = make_receipt(connection, receipt.run_id, ended)
    except MissingObject as error:
        raise _Broken(str(error), receipt.seq) from None
    for place, said, found in differences(receipt.model_dump(), real.model_dump()):
        raise _Broken(f"The receipt's {place} is {said}, but the record has {found}.", receipt.seq)
