"""The routes that help a person to fill in a filter or a form."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field

from outlast.base.records import Record
from outlast.core.spending.budget import Budget
from outlast.store import RunFilter, Suggestions

from .dependencies import Backend, Who, visible
from .reading import Seq, Text

router = APIRouter(tags=["forms"])

_RECENT = 20


class Limits(Record):
    """What a run would be held to."""

    budget: Budget
    agent_known: bool = Field(
        description="Whether the record has the agent's own budget. If not, it is taken to have none."
    )


@router.get("/suggestions")
async def suggestions(who: Who, temporal: Backend) -> Suggestions:
    """The agents, models and labels of the recent runs that the caller can see."""
    return await temporal.store.suggestions(who.grant.labels)


@router.get("/limits")
async def limits(
    who: Who,
    temporal: Backend,
    *,
    agent: Text = None,
    run: Annotated[str | None, Query(description="The run to resume, or to fork after `turn`.")] = None,
    turn: Seq = None,
    turns: int | None = None,
    tokens: int | None = None,
    usd: float | None = None,
    deadline: Text = None,
) -> Limits:
    """The budget that holds if the caller asks for these caps. The agent's is that of its latest run."""
    asked = Budget.parse({"turns": turns, "tokens": tokens, "usd": usd, "deadline": deadline}, "The budget")
    store, before = temporal.store, None
    if run:
        agent = (await visible(who, temporal, run)).agent
        before = await store.start_before(run, turn)
        asked = before.asked_budget.carried_over().overridden_by(asked) if before else asked
    recent = await store.runs(RunFilter(agent=agent, labels=who.grant.labels), limit=_RECENT) if agent else []
    begun = next((info.run_id for info in recent if info.seq), run)
    starts = [start for start in (before, await store.start_before(begun, None) if begun else None) if start]
    known = [start for start in starts if start.agent_budget]
    own = max(known, key=lambda start: start.at).agent_budget if known else None
    return Limits(budget=(own or Budget()).with_asked(asked), agent_known=own is not None)
