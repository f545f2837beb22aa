"""The ledger behind caps and `spend`."""

from datetime import UTC, date, datetime, timedelta

import pytest
import sqlalchemy as sa

from outlast import InvalidInput, Usage
from outlast.core.log import entries as e
from outlast.core.spending.budget import Amount, Reservation
from outlast.store import ledger, schema
from support.records import end, start

CALL = {"step": "m", "purpose": "review", "model": "m"}
MAY = datetime(2026, 5, 1, tzinfo=UTC)


def claim(tx, usd=None):
    draw = usd and Reservation(max_output_tokens=1, reserved=Amount(usd=usd), capped=True)
    tx.append(e.ModelCalled(**CALL, attempt=1, priced=True, draw=draw))


def bill(tx, at, usd):
    tx.now = at
    claim(tx)
    tx.append(e.Replied(**CALL, text="", usage=Usage(), cost_usd=usd, charged=Amount(usd=usd or 0)))


async def used(store, since=date.min, now=MAY):
    share = await store.database.write(ledger.used, "tenant", "acme", since, now)
    return share.settled.usd, share.flying.usd


async def rows(store, table=schema.ledger):
    return await store.database.read(lambda connection: connection.execute(table.select()).all())


async def test_a_check_adds_calls_up_by_day_and_counts_each_once(open_store):
    await start(store := open_store(), "r", tenant="acme")
    times = [MAY - timedelta(microseconds=1)] * 40 + [MAY] * 30
    await store.journal.transact("r", lambda tx: [bill(tx, at, 1) for at in times])

    assert [await used(store, MAY.date()) for _ in range(2)] == [(30, 0)] * 2
    assert sum(row.totalled for row in await rows(store)) == 70
    await store.journal.transact("r", lambda tx: bill(tx, MAY, 1))
    assert (await used(store, MAY.date()), await used(store)) == ((31, 0), (71, 0))
    assert ((await store.spend(since=MAY)).cost_usd, (await store.spend(until=MAY)).cost_usd) == (31, 40)


@pytest.mark.parametrize("database", ["sqlite"])
async def test_a_check_does_no_more_work_as_calls_add_up(open_store):
    await start(store := open_store(), "r", tenant="acme")

    def instructions(connection):
        driver, steps = connection.connection.driver_connection, []
        driver.set_progress_handler(lambda: steps.append(1), 1)
        ledger.used(connection, "tenant", "acme", date.min, MAY)
        driver.set_progress_handler(None, 1)
        return len(steps)

    counts = []
    for _ in range(3):
        await store.journal.transact("r", lambda tx: [bill(tx, MAY, 1) for _ in range(60)])
        await used(store)
        counts.append(await store.database.write(instructions))
    assert counts[2] <= counts[1]


async def test_a_call_with_no_cap_reads_nothing_and_an_unknown_price_is_flagged(open_store):
    await start(store := open_store(), "r", tenant="acme", user="u")
    statements = []

    def watched(tx):
        sa.event.listen(tx.connection, "before_cursor_execute", lambda *args: statements.append(args[2]))
        bill(tx, MAY, None)

    await store.journal.transact("r", watched)
    assert statements == []
    assert not (await store.spend()).complete
    with pytest.raises(InvalidInput, match="with a zone"):
        await store.spend(since=MAY.replace(tzinfo=None))


async def test_a_reservation_counts_as_spent_once_it_is_old_lost_or_forgotten(open_store):
    store, now = open_store(), datetime.now(UTC)
    for run_id, usd in (("run-lost", 2), ("run-forgotten", 3)):
        await start(store, run_id, tenant="acme")
        await store.journal.transact(run_id, lambda tx, usd=usd: claim(tx, usd))
    assert (await used(store, now=now), (await store.spend()).calls) == ((0, 5), 0)
    assert await used(store, now=now + timedelta(hours=2)) == (5, 0)

    await end(store, "run-lost")
    assert await used(store, now=now) == (2, 3)
    await store.database.write(ledger.forget, ["run-forgotten"])
    assert (await used(store, now=now), (await store.spend()).cost_usd) == ((5, 0), 5)
    left = str([await rows(store), await rows(store, schema.daily_totals)])
    assert not any(name in left for name in ("run-", "acme", "tenant"))
