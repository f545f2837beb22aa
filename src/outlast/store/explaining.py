"""Reading what a turn's model was given, what turns used, and how a run stood at an ending."""

from collections.abc import Iterator
from functools import partial

import sqlalchemy as sa

from outlast.base.errors import UnreadableRecord
from outlast.core.log import entries as e
from outlast.core.log.prompts import RecordedPrompt, rebuild
from outlast.core.log.state import RunState
from outlast.core.log.turns import KINDS, Turn, turns_of

from . import codec
from .blobs import get_blob
from .errors import DamagedRecord
from .fold import Folded
from .queries import LAST_SEQ, of_kinds, read_rows, run_info
from .schema import entries


def read_prompt(connection: sa.Connection, run_id: str, turn: int, attempt: int | None) -> RecordedPrompt:
    run_info(connection, run_id)
    return rebuild(_folding(connection, run_id), turn, attempt, partial(prompt_part, connection, run_id))


def prompt_part(connection: sa.Connection, run_id: str, key: str) -> str:
    if (text := get_blob(connection, run_id, key)) is None:
        raise DamagedRecord(run_id)
    return text


def read_turns(connection: sa.Connection, run_id: str, first: int = 1, last: int = LAST_SEQ) -> list[Turn]:
    run_info(connection, run_id)
    # The turn before is needed for comparison, and what led up to that one is filed a turn earlier still.
    wanted = (entries.c.run_id == run_id, *of_kinds(KINDS), entries.c.turn.between(first - 2, last))
    low, high = connection.execute(
        sa.select(sa.func.min(entries.c.seq), sa.func.max(entries.c.seq)).where(*wanted)
    ).one()
    rows = read_rows(connection, run_id, (low or 1) - 1, *of_kinds(KINDS), entries.c.seq <= (high or 0))
    found = turns_of(codec.decode_entry(row.body) for row in rows)
    return [each for each in found if first <= each.turn <= last]


def state_at_ending(connection: sa.Connection, run_id: str, segment: int) -> RunState | None:
    for entry, state in _folding(connection, run_id):
        if isinstance(entry, e.Ended) and entry.segment == segment:
            return state
    return None


def _folding(connection: sa.Connection, run_id: str) -> Iterator[tuple[e.Entry, RunState]]:
    folded = Folded(run_id)
    for row in read_rows(connection, run_id, 0):
        folded.take(entry := codec.decode_entry(row.body), row.body)
        if folded.unreadable:
            raise UnreadableRecord(f'entry {folded.unreadable} of run "{run_id}"')
        if folded.state:
            yield entry, folded.state
