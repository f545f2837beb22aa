"""The store's own promises."""

import asyncio
import gc
import stat
import weakref

import pytest
import sqlalchemy as sa

from outlast import OutlastError, RunNotFound, Store
from outlast.core.log import entries as e
from outlast.core.protocol.steps import CallResult
from outlast.store import HealthQuery, RunFilter
from outlast.store.backends import backend_of
from outlast.store.errors import StepConflict
from outlast.store.journal import StepKey
from outlast.store.migrate import VERSION_TABLE, upgrade
from outlast.store.prepared import Prepared
from outlast.store.schema import entries
from support.records import end, start


async def test_the_migrations_give_the_schema_that_a_new_store_gets(store_url, open_store):
    def shape(connection):
        seen = sa.inspect(connection)
        return {
            table: (
                sorted(map(repr, seen.get_columns(table))),
                seen.get_pk_constraint(table)["constrained_columns"],
                sorted((each["name"], each["column_names"]) for each in seen.get_indexes(table)),
                connection.dialect.name == "sqlite" and seen.get_table_options(table),
            )
            for table in seen.get_table_names()
        }

    backend = backend_of(store_url)
    with backend.engine.connect() as connection, backend.migrating(connection):
        upgrade(connection)
        migrated = shape(connection)
    backend.engine.dispose()

    assert await open_store().database.read(shape) == migrated


def test_a_prepared_statement_keeps_no_engine_alive():
    engine = sa.create_engine("sqlite://")
    look, dialect = (
        Prepared(sa.select(sa.type_coerce(sa.null(), entries.c.body.type))),
        weakref.ref(engine.dialect),
    )
    with engine.connect() as connection:
        assert look.fetch(connection, {}) == [[None]]
    engine.dispose()
    del engine, connection
    gc.collect()

    assert dialect() is None


async def test_stores_that_open_at_once_agree_on_their_identity(open_store):
    assert len(set(await asyncio.gather(*(open_store().id() for _ in range(4))))) == 1


async def test_a_store_from_a_later_release_is_refused(open_store):
    await open_store().database.write(
        lambda c: c.execute(sa.text(f"UPDATE {VERSION_TABLE} SET version_num = '9999'"))
    )
    with pytest.raises(OutlastError, match="later release"):
        await open_store().id()


async def test_sqlite_files_are_private(tmp_path):
    await start(Store(f"sqlite:///{tmp_path}/s.db"), "r")
    assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}


async def test_writers_in_turn_and_at_once_see_each_others_entries(open_store):
    stores = [open_store(), open_store()]
    await start(stores[0], "r")

    def steer(tx):
        tx.append(e.Steered(text=str(len(tx.state.steering))))

    await asyncio.gather(*(stores[n % 2].journal.transact("r", steer) for n in range(40)))

    assert [entry.text for entry in await stores[1].entries("r", kinds=["steer"])] == [
        str(n) for n in range(40)
    ]

    await stores[0].journal.transact("r", steer)
    head = (await stores[1].info("r")).head
    assert await stores[1].journal.peek("r", lambda state: len(state.steering), head=head) == 41


async def test_a_failed_transaction_leaves_no_trace_in_the_store_or_in_memory(open_store):
    store = open_store()
    await start(store, "r")

    def fail(tx):
        tx.append(e.Steered(text="Lost."))
        tx.flush()
        raise KeyError

    with pytest.raises(KeyError):
        await store.journal.transact("r", fail)

    assert await store.journal.transact("r", lambda tx: tx.state.steering) == []
    assert len(await store.entries("r")) == 1


async def test_a_step_returns_its_recorded_result_and_refuses_another_input(open_store):
    store = open_store()
    await start(store, "r")
    await store.journal.transact("r", lambda tx: tx.record(StepKey(1, "c1", "a"), CallResult(retry_in=1)))

    assert await store.journal.transact(
        "r", lambda tx: tx.recorded(StepKey(1, "c1", "a"), CallResult)
    ) == CallResult(retry_in=1)
    assert (
        await store.journal.transact("r", lambda tx: tx.recorded(StepKey(2, "c1", "b"), CallResult)) is None
    )
    with pytest.raises(StepConflict):
        await store.journal.transact("r", lambda tx: tx.recorded(StepKey(1, "c1", "b"), CallResult))


async def test_runs_are_found_by_label_and_by_text_that_stays_text(open_store):
    store = open_store()
    await start(store, "one", "100% \0sure", tenant="a", team="x")
    await start(store, "two", "100 percent", tenant="b", team="x")

    async def found(**wanted):
        return [info.run_id for info in await store.runs(RunFilter(**wanted))]

    assert await found(labels={"team": "x"}) == ["two", "one"]
    assert await found(labels={"team": "x", "tenant": "a"}) == await found(search="0%") == ["one"]
    assert await found(search="' OR 1=1 --") == []
    assert (await store.entries("one"))[0].task == "100% \0sure"
    assert await store.summary("one") is None
    with pytest.raises(RunNotFound):
        await store.summary("three")


@pytest.mark.parametrize("odd", ["a\0b", "a\ud800b"], ids=["nul", "surrogate"])
async def test_text_that_no_column_can_hold_finds_nothing(open_store, odd):
    store = open_store()
    await start(store, "r")
    await end(store, "r")

    for name in ("agent", "state", "outcome", "search", "root"):
        assert await store.runs(RunFilter(**{name: odd})) == []
    assert (
        await store.runs(RunFilter(labels={odd: odd})) == await store.requests(odd, labels={odd: odd}) == []
    )
    assert await store.health(HealthQuery(agent=odd, model=odd, labels={odd: odd})) == []
    assert await store.entries("r", kinds=[odd]) == await store.entries("r", after=2**70) == []
    assert await store.request(odd) is None
    for ask in (store.info, store.verify, lambda run_id: store.journal.transact(run_id, id)):
        with pytest.raises(RunNotFound):
            await ask(odd)


async def test_health_adds_up_in_plain_numbers(open_store):
    store = open_store()
    for run_id in "ab":
        await start(store, run_id)
        await end(store, run_id)

    (health,) = await store.health(HealthQuery(period="week"))

    assert (health.runs, health.outcomes["cancelled"], health.period.weekday()) == (2, 2, 0)
