"""Reading a run a screenful at a time, at a cost that does not grow with its length."""

from collections import Counter

import sqlalchemy as sa

from outlast.base.records import Record
from outlast.core.log import entries as e

from . import codec
from .queries import Kinds, Labels, entry_at, labelled, of_kinds
from .records import RunInfo
from .schema import entries, runs

_RECENT, _SUGGESTED = 2000, 200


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


class Suggestions(Record):
    """What recent runs have, the commonest first. `labels` are written KEY=VALUE."""

    agents: list[str]
    sub_agents: list[str]
    models: list[str]
    labels: list[str]


def suggestions(connection: sa.Connection, wanted: Labels) -> Suggestions:
    """From the latest runs that have the labels, and their sub-agents."""
    roots = sa.select(runs.c.run_id).where(runs.c.root_id.is_(None), *labelled(runs.c.run_id, wanted))
    roots = roots.order_by(runs.c.started_at.desc()).limit(_RECENT).correlate(None)
    query = sa.select(runs.c.agent, runs.c.model, runs.c.labels)
    top = connection.execute(query.where(runs.c.run_id.in_(roots))).all()
    mine = query.where(runs.c.root_id.in_(roots), *labelled(runs.c.run_id, wanted))
    below = connection.execute(mine.limit(_RECENT)).all()
    found = {
        "agents": [row.agent for row in top],
        "sub_agents": [row.agent for row in below],
        "models": [row.model for row in (*top, *below)],
        "labels": [f"{key}={value}" for row in top for key, value in row.labels.items()],
    }
    commonest = {name: Counter(filter(None, all_)).most_common(_SUGGESTED) for name, all_ in found.items()}
    return Suggestions(**{name: [value for value, _ in pairs] for name, pairs in commonest.items()})


def start_before(connection: sa.Connection, run_id: str, turn: int | None) -> e.Started | None:
    """What opened the segment that has the turn. Unset: the latest segment."""
    query = sa.select(sa.func.max(entries.c.seq)).filter_by(run_id=run_id, kind="started")
    seq = connection.scalar(query if turn is None else query.where(entries.c.turn < turn))
    return entry if isinstance(entry := entry_at(connection, run_id, seq or 1), e.Started) else None


def used(connection: sa.Connection, info: RunInfo) -> Used:
    query = sa.select(*map(sa.func.sum, (runs.c.segment_turns, runs.c.charged_tokens, runs.c.charged_usd)))
    own = connection.execute(query.filter_by(run_id=info.run_id)).one()
    below = connection.execute(query.filter_by(root_id=info.run_id, root_segment=info.segment)).one()
    tokens, usd = ((own[column] or 0) + (below[column] or 0) for column in (1, 2))
    return Used(turns=own[0] or 0, tokens=int(tokens), usd=usd)


def first_and_last_start(connection: sa.Connection, run_id: str) -> list[e.Started]:
    """Of the run's segments: none, the only one, or these two."""
    seqs = sorted(connection.scalars(sa.select(entries.c.seq).filter_by(run_id=run_id, kind="started")))
    found = (entry_at(connection, run_id, seq) for seq in sorted({*seqs[:1], *seqs[-1:]}))
    return [entry for entry in found if isinstance(entry, e.Started)]


def entries_as_json(
    connection: sa.Connection, run_id: str, after: int | None, before: int | None, kinds: Kinds, limit: int
) -> list[str]:
    """In order: the first ones after `after`, or without it the last ones."""
    query = sa.select(entries.c.body).where(entries.c.run_id == run_id, entries.c.seq > (after or 0))
    if before is not None:
        query = query.where(entries.c.seq < before)
    order = entries.c.seq.desc() if after is None else entries.c.seq.asc()
    query = query.where(*of_kinds(kinds)).order_by(order).limit(limit)
    found = [codec.decode_json(body) for body in connection.scalars(query)]
    return found[::-1] if after is None else found


def series(connection: sa.Connection, info: RunInfo, most: int = 300) -> Series:
    step = max(1, -(-info.turns // most))
    turns = sorted({*range(1, info.turns + 1, step), info.turns})
    query = sa.select(entries.c.body).filter_by(run_id=info.run_id)
    query = query.where(*of_kinds(["model_call", "reply"]), entries.c.turn.in_(turns))
    points, asked = [], None
    for entry in sorted(map(codec.decode_entry, connection.scalars(query)), key=lambda entry: entry.seq):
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
    cuts = sa.select(entries.c.turn).filter_by(run_id=info.run_id, kind="compaction")
    latest = connection.scalars(cuts.order_by(entries.c.turn.desc()).limit(most))
    return Series(turns=info.turns, step=step, points=points, compactions=sorted(latest))
