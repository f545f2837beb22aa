"""Health over time, on both databases."""

from datetime import UTC, datetime

import pytest

from outlast import Budget, InvalidInput, Usage
from outlast.cli.render.health import health_lines
from outlast.core.log import entries as e
from outlast.store import HealthQuery, endings

NEW_YEARS_EVE, FEBRUARY = datetime(2024, 12, 31, 23, 59, tzinfo=UTC), datetime(2025, 2, 1, tzinfo=UTC)


async def segment(store, number, at, usd, cause):
    def write(tx):
        tx.now, step = at, {"step": "1", "purpose": "turn", "model": "m"}
        run = {"execution": "x", "task_queue": "q", "agent": "a", "model": "m", "budget": Budget()}
        tx.append(e.Started(segment=number, task="Go.", **run))
        tx.append(e.ModelCalled(**step, attempt=1, priced=True))
        tx.append(e.Replied(**step, text="So.", stop="end", usage=Usage(input_tokens=9), cost_usd=usd))
        tx.append(e.Noticed(guard="boredom", text="Move on.", quiet=True))
        endings.end(tx, cause)

    await store.journal.transact("r", write, create=True)


async def test_a_conversation_counts_once_and_is_charged_when_each_segment_ended(open_store):
    store = open_store()
    await segment(store, 1, NEW_YEARS_EVE, 5, "cancelled")
    await segment(store, 2, FEBRUARY, 0.25, "completed")

    (whole,), (lately,) = await store.health(), await store.health(HealthQuery(since=FEBRUARY))
    months = await store.health(monthly := HealthQuery(period="month"))

    assert (whole.runs, whole.segments, whole.cost_usd, whole.guards["boredom"]) == (1, 2, 5.25, 2)
    assert (whole.outcomes["done"], whole.outcomes["cancelled"]) == (1, 0)
    assert (lately.runs, lately.cost_usd, lately.guards["boredom"]) == (1, 0.25, 1)
    assert lately.cost_usd == (await store.spend(since=FEBRUARY)).cost_usd
    assert [(each.period, each.runs, each.cost_usd) for each in months] == [
        (datetime(2024, 12, 1, tzinfo=UTC), 0, 5),
        (FEBRUARY, 1, 0.25),
    ]
    assert "$5.00 for 1 segment" in str(list(health_lines(months, monthly)))

    for number in (3, 4):
        await segment(store, number, FEBRUARY, None, "completed")
    (whole,) = await store.health()
    assert (whole.runs, whole.unpriced, whole.cost_usd) == (1, 1, 5.25)


@pytest.mark.parametrize(
    ("wrong", "why"),
    [
        ({"period": "year"}, "Choose from: day, hour, month, week"),
        ({"by": ["agents"]}, 'Did you mean "agent"'),
        ({"by": "agent"}, "a list of names"),
        ({"since": "Monday"}, "is a time"),
    ],
)
def test_a_wrong_query_says_what_to_give(wrong, why):
    with pytest.raises(InvalidInput, match=why):
        HealthQuery(**wrong)
