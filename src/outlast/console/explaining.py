"""The routes that explain a run's turns."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Query

from outlast.base.records import Record
from outlast.core.log.turns import Turn
from outlast.explanations import describe_prompt, describe_turn
from outlast.presentation import Display
from outlast.store import LAST_SEQ

from .dependencies import Backend, TheRun, Who

router = APIRouter(tags=["reading"])

_MAX_TURNS = 500
_WITHHELD = "The instructions, tools and settings are the operator's, so they are not shown to you."


class ShownTurn(Turn):
    display: Display


class TurnPage(Record):
    turns: list[ShownTurn]


class ShownPrompt(Record):
    """`parts` are the settings, instructions and tools, and then each message. Files are only named."""

    attempt: int
    attempts: int
    heading: Display
    notes: list[str]
    parts: list[Display]


@router.get("/runs/{run_id}/turns")
async def turns(
    temporal: Backend,
    info: TheRun,
    first: Annotated[int, Query(ge=1, le=LAST_SEQ - _MAX_TURNS)] = 1,
    limit: Annotated[int, Query(ge=1, le=_MAX_TURNS)] = 100,
) -> TurnPage:
    """Each turn's tokens and cost, from turn `first`, and why the cost jumped where it did."""
    found = await temporal.store.turns(info.run_id, first, first + limit - 1)
    return TurnPage(turns=[ShownTurn(**vars(each), display=describe_turn(each)) for each in found])


@router.get("/runs/{run_id}/turns/{turn}/prompt")
async def prompt(
    who: Who, temporal: Backend, info: TheRun, turn: int, attempt: int | None = None
) -> ShownPrompt:
    """What the model was given. A caller who is limited by labels gets only the messages."""
    found = who.told(await temporal.store.prompt(info.run_id, turn, attempt=attempt))
    if who.limited:
        found = found.replace(instructions=None, tools=None, settings=None, notes=[*found.notes, _WITHHELD])
    heading, *parts = await asyncio.to_thread(describe_prompt, found)
    return ShownPrompt(
        attempt=found.attempt, attempts=found.attempts, heading=heading, notes=found.notes, parts=parts
    )
