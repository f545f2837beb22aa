"""Reading a run a screenful at a time, at a cost that does not grow with its length."""

from collections.abc import Collection

import sqlalchemy as sa

from outlast.base.records import Record
from outlast.core.log import entries as e

from .database import storable
from .records import RunInfo
from .schema import entries, runs


class Used(Record):
    """What counts against the budget in the current segment. A root's spend includes its tree's."""

    turns: int
    tokens: int
    usd: float


class Point(Record):
    """One turn: the size of its prompt, the model's window, and what its reply alone cost."""

    turn: int
    context_tokens: int
    window: int | None
    output_tokens: int | None
    cost_usd: float | None


class Series(Record):
    """Every `step`th turn, and the last. `compactions` has the turns of the latest ones."""

    turns: int
    step: int
    points: list[Point]
    compactions: list[int]


def used(connection: sa.Connection, info: RunInfo) -> Used:
    query = sa.select(
        sa.func.sum(runs.c.segment_turns), sa.func.sum(runs.c.charged_tokens), sa.func.sum(runs.c.charged_usd)
    )
    turns, tokens, usd = connection.execute(query.where(runs.c.run_id == info.run_id)).one()
    below = connection.execute(
        query.where(runs.c.root_id == info.run_id, runs.c.root_segment == info.segment)
    ).one()
    return Used(
        turns=turns or 0, tokens=int(tokens or 0) + int(below[1] or 0), usd=(usd or 0) + (below[2] or 0)
    )


def first_and_last(connection: sa.Connection, run_id: str, kind: str) -> list[e.Entry]:
    """Of the entries of a kind: none, the only one, or these two."""
    seqs = sorted(connection.scalars(sa.select(entries.c.seq).filter_by(run_id=run_id, kind=kind)))
    query = sa.select(entries.c.body).where(
        entries.c.run_id == run_id, entries.c.seq.in_(seqs[:1] + seqs[-1:])
    )
    return [e.read_entry(body) for body in connection.scalars(query.order_by(entries.c.seq))]


def bodies(
    connection: sa.Connection,
    run_id: str,
    *,
    after: int | None,
    before: int | None,
    kinds: Collection[str],
    limit: int,
) -> list[str]:
    """Entries as JSON, in order: the first ones after `after`, or without it the last ones."""
    query = sa.select(entries.c.body).where(entries.c.run_id == run_id, entries.c.seq > (after or 0))
    if before is not None:
        query = query.where(entries.c.seq < before)
    if kinds:
        query = query.where(entries.c.kind.in_([storable(kind) for kind in kinds]))
    order = entries.c.seq.desc() if after is None else entries.c.seq.asc()
    found = list(connection.scalars(query.order_by(order).limit(limit)))
    return found[::-1] if after is None else found


def series(connection: sa.Connection, info: RunInfo, most: int = 300) -> Series:
    step = max(1, -(-info.turns // most))
    turns = sorted({*range(1, info.turns + 1, step), info.turns})
    mine = entries.c.run_id == info.run_id
    query = sa.select(entries.c.body).where(
        mine, entries.c.kind.in_(["model_call", "reply"]), entries.c.turn.in_(turns)
    )
    points, asked = [], None
    for entry in sorted(map(e.read_entry, connection.scalars(query)), key=lambda entry: entry.seq):
        if isinstance(entry, e.ModelCalled) and entry.purpose == "turn":
            asked = entry
        elif isinstance(entry, e.Replied) and entry.purpose == "turn" and asked:
            point = Point(
                turn=entry.turn,
                context_tokens=entry.usage.input_tokens if entry.usage else asked.prompt_tokens,
                window=asked.window,
                output_tokens=entry.usage.output_tokens if entry.usage else None,
                cost_usd=entry.cost_usd,
            )
            points.append(point)
    cuts = (
        sa.select(entries.c.turn).where(mine, entries.c.kind == "compaction").order_by(entries.c.turn.desc())
    )
    return Series(
        turns=info.turns, step=step, points=points, compactions=sorted(connection.scalars(cuts.limit(most)))
    )
