"""What the runs of one tree share: taint, the count of sub-agents, and one budget.

Each run writes only its own share. The tree's row is locked after the run's, never before.
"""

from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from outlast.base.errors import RunNotFound
from outlast.core.log.state import RunState
from outlast.core.policy.taint import Taint
from outlast.core.spending.budget import NOTHING, Amount

from .database import insert_new
from .prepared import Prepared
from .schema import runs, shares, trees

_TAINT = Prepared(
    sa.select(trees.c.private, trees.c.untrusted).where(trees.c.root_id == sa.bindparam("root"))
)
_LINK = Prepared(sa.select(runs.c.head, runs.c.parent_id).where(runs.c.run_id == sa.bindparam("run")))


class Share(NamedTuple):
    """`settled` is spent or held for an ending. `flying` is reserved for calls that will give most back."""

    settled: Amount = NOTHING
    flying: Amount = NOTHING

    @classmethod
    def of(cls, state: RunState) -> "Share":
        segment = state.segment
        draws = [claim.draw for claim in segment.claims.values() if claim.draw]
        flying = sum((draw.reserved + draw.echo for draw in draws), NOTHING)
        return cls(state.spend.charged + (NOTHING if segment.ended else segment.held), flying)


@dataclass(frozen=True, slots=True)
class Tree:
    connection: sa.Connection
    root_id: str

    def taint(self) -> Taint:
        rows = _TAINT.fetch(self.connection, {"root": self.root_id})
        return Taint(private=rows[0][0], untrusted=rows[0][1]) if rows else Taint()

    def raise_taint(self, taint: Taint) -> None:
        if raised := {name: True for name, flag in taint if flag}:
            self.connection.execute(trees.update().filter_by(root_id=self.root_id).values(raised))

    def add_member(self, segment: int, limit: int) -> bool:
        """Count one more sub-agent in the root's segment, unless the tree is full."""
        insert_new(self.connection, trees, [{"root_id": self.root_id, "segment": segment}])
        mine = trees.update().filter_by(root_id=self.root_id)
        self.connection.execute(mine.where(trees.c.segment < segment).values(segment=segment, members=0))
        one_more = mine.where(trees.c.members < limit).values(members=trees.c.members + 1)
        return bool(self.connection.execute(one_more).rowcount)

    def others(self, run_id: str, segment: int) -> Share:
        """The other runs' shares. None of them can draw until this transaction ends."""
        self.connection.execute(sa.select(trees.c.root_id).filter_by(root_id=self.root_id).with_for_update())
        sums = (sa.func.coalesce(sa.func.sum(shares.c[name]), 0) for name in _AMOUNTS)
        query = sa.select(*sums).where(shares.c.root_id == self.root_id, shares.c.segment == segment)
        query = query.where(shares.c.run_id != run_id)
        tokens, usd, flying_tokens, flying_usd = self.connection.execute(query).one()
        # PostgreSQL sums large integers as decimals.
        return Share(Amount(tokens=int(tokens), usd=usd), Amount(tokens=int(flying_tokens), usd=flying_usd))

    def set_share(self, run_id: str, segment: int, share: Share) -> None:
        amounts = dict(zip(_AMOUNTS, (value for amount in share for _, value in amount), strict=True))
        key = {"root_id": self.root_id, "segment": segment, "run_id": run_id}
        if not self.connection.execute(shares.update().filter_by(**key).values(amounts)).rowcount:
            self.connection.execute(shares.insert(), {**key, **amounts})


def heads_above(connection: sa.Connection, run_id: str) -> dict[str, str]:
    """Its parent, and so on up to the root, each with the hash of its latest entry."""
    heads, above = {}, run_id
    while above:
        if not (rows := _LINK.fetch(connection, {"run": above})):
            raise RunNotFound(above)
        heads[above], above = rows[0]
    del heads[run_id]
    return heads


_AMOUNTS = ("tokens", "usd", "flying_tokens", "flying_usd")
