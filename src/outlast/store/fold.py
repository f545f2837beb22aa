"""Folding a run's stored entries into its state, and keeping the folds of recent runs."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from outlast.base.errors import UnreadableRecord
from outlast.base.text import digest
from outlast.core.log import entries as e
from outlast.core.log import folding
from outlast.core.log.state import RunState

from . import codec, queries, schema
from .errors import DamagedRecord

_MAX_RUNS = 1000
_MAX_BYTES = 256 << 20


def link(head: str, run_id: str, body: str) -> str:
    """The hash of an entry, which covers every entry before it."""
    return digest(head, run_id, body)


@dataclass(slots=True)
class Folded:
    """A run's state as of entry `seq`, whose hash is `head`.

    Attributes:
        row: Its projection, when this process last wrote it.
        unreadable: The entry at which `state` stopped following, since only a later release can read it.
    """

    run_id: str
    seq: int = 0
    head: str = ""
    state: RunState | None = None
    row: dict[str, Any] = field(default_factory=dict)
    unreadable: int | None = None

    def take(self, entry: e.Entry, body: str) -> None:
        self.seq, self.head = entry.seq, link(self.head, self.run_id, body)
        if self.unreadable or (isinstance(entry, e.Unknown) and not entry.can_be_skipped):
            self.unreadable = self.unreadable or entry.seq
        elif self.state:
            folding.apply(self.state, entry)
        elif isinstance(entry, e.Started):
            self.state = folding.begin(self.run_id, entry)

    def catch_up(self, connection: sa.Connection, seq: int, head: str) -> None:
        """Fold the entries up to `seq`, which must lead to `head` unless the run is pruned meanwhile."""
        self.row = {}
        for row in queries.read_rows(connection, self.run_id, self.seq, schema.entries.c.seq <= seq):
            self.take(codec.decode_entry(row.body), row.body)
        if self.head != head and queries.run_infos(connection, [self.run_id]):
            raise DamagedRecord(self.run_id)
        if self.unreadable:
            raise UnreadableRecord(f'entry {self.unreadable} of run "{self.run_id}"')


class FoldCache:
    """The most recently used folds. One that is in use is taken out, so no two threads share it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.kept: OrderedDict[str, tuple[Folded, int]] = OrderedDict()
        self._bytes = 0

    def take(self, run_id: str) -> Folded:
        """An empty fold if none is kept."""
        with self.lock:
            folded, size = self.kept.pop(run_id) if run_id in self.kept else (Folded(run_id), 0)
            self._bytes -= size
            return folded

    def keep(self, folded: Folded) -> None:
        if folded.state is None:
            return
        with self.lock:
            if folded.run_id in self.kept:
                self.take(folded.run_id)
            self.kept[folded.run_id] = (folded, folded.state.transcript.size)
            self._bytes += folded.state.transcript.size
            while len(self.kept) > _MAX_RUNS or (self._bytes > _MAX_BYTES and len(self.kept) > 1):
                self.take(next(iter(self.kept)))
