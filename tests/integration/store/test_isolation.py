"""One run's slow or failing work does not hold up or fail another's."""

import asyncio
import pickle
import threading

import pytest
import sqlalchemy as sa

from outlast import OutlastError, Store
from outlast.core.log import entries as e
from outlast.core.protocol.lineage import Bounds
from outlast.store import StoreError, StoreUnavailable, codec, schema
from outlast.store.errors import DamagedRecord
from outlast.store.forks import copy_fork
from support.records import end, start

LONG = 3000


class Decoding:
    """Counts the entries that are parsed, and stops at one of them until it is let go."""

    def __init__(self, monkeypatch, hold_at=None):
        self.count, self.held, self.go_on = 0, threading.Event(), threading.Event()
        decode = codec.decode_entry

        def watched(body):
            self.count += 1
            if self.count == hold_at:
                self.held.set()
                assert self.go_on.wait(30)
            return decode(body)

        monkeypatch.setattr(codec, "decode_entry", watched)

    async def lets_through(self, write):
        assert await asyncio.to_thread(self.held.wait, 30)
        try:
            await asyncio.wait_for(write, 20)
        finally:
            self.go_on.set()


async def long_run(store, entries=LONG):
    """A run of one turn, with this many entries in all."""
    await start(store, "long")
    billed = {"step": "m1", "purpose": "turn", "model": "m"}
    notices = [e.Noticed(guard="repeat", text=str(n), quiet=True) for n in range(entries - 3)]
    turn = [e.ModelCalled(attempt=1, priced=False, **billed), e.Replied(text="Hi.", cost_usd=None, **billed)]
    await store.journal.transact("long", lambda tx: [tx.append(each) for each in (*notices, *turn)])


def steer(store, run_id):
    return store.journal.transact(run_id, lambda tx: tx.append(e.Steered(text="Hi.")).seq)


async def test_writes_go_on_during_a_cold_fold_which_serves_all_who_wait(open_store, monkeypatch):
    await long_run(other := open_store())
    store, decoding = open_store(), Decoding(monkeypatch, hold_at=LONG // 2)

    cold = asyncio.gather(*(steer(store, "long") for _ in range(3)))

    async def write():
        await start(store, "short")
        await steer(other, "long")

    await decoding.lets_through(write())
    assert sorted(await cold) == [LONG + 2, LONG + 3, LONG + 4]
    assert decoding.count == LONG + 1


async def test_writes_go_on_while_a_fork_is_read_and_its_transaction_parses_only_messages(
    open_store, monkeypatch
):
    await long_run(store := open_store())
    decoding = Decoding(monkeypatch, hold_at=LONG // 2)

    reading = asyncio.create_task(store.read_fork("fork", "long", 1))
    await decoding.lets_through(start(store, "short"))
    fork = await reading
    await store.journal.transact("fork", lambda tx: copy_fork(tx, fork, Bounds(), None, {}), create=True)

    # The one more is its task, whose words a search needs.
    assert decoding.count == LONG + 1
    verified = await store.verify("fork")
    assert (verified.problem, verified.entries) == (None, LONG + 1)


async def test_a_fork_is_refused_if_its_source_was_replaced_after_it_was_read(open_store):
    await long_run(store := open_store(), 5)
    fork = await store.read_fork("fork", "long", 1)
    await end(store, "long")
    await store.prune(["long"])
    await long_run(store, 5)

    with pytest.raises(OutlastError, match='no run "long"'):
        await store.journal.transact("fork", lambda tx: copy_fork(tx, fork, Bounds(), None, {}), create=True)


async def test_a_cold_fold_finds_a_missing_entry(open_store):
    await long_run(store := open_store(), 300)
    await store.database.write(lambda c: c.execute(schema.entries.delete().filter_by(seq=7)))

    with pytest.raises(DamagedRecord):
        await steer(open_store(), "long")


@pytest.mark.parametrize("ended", [False, True])
async def test_a_transaction_that_appends_nothing_keeps_the_fold(open_store, monkeypatch, ended):
    await long_run(store := open_store(), 300)
    if ended:
        await end(store, "long")
    seq = await store.journal.transact("long", lambda tx: tx.seq)
    decoding = Decoding(monkeypatch)

    with pytest.raises(ZeroDivisionError):
        await store.journal.transact("long", lambda tx: 1 / 0)

    assert await store.journal.transact("long", lambda tx: tx.seq) == seq
    assert decoding.count == 0


class Fatal(BaseException):
    pass


@pytest.mark.parametrize(
    "harm",
    [lambda c: None, lambda c: c.exec_driver_sql("ROLLBACK"), lambda c: c.invalidate()],
    ids=["alone", "with the transaction", "with the connection"],
)
async def test_a_job_that_fails_does_not_fail_those_that_share_its_commit(tmp_path, harm):
    store, busy, queued = Store(f"sqlite:///{tmp_path}/s.db"), threading.Event(), threading.Event()
    await start(store, "r")

    def fail(tx):
        tx.append(e.Steered(text="Lost."))
        tx.flush()
        harm(tx.connection)
        raise Fatal

    blocker = asyncio.create_task(store.database.write(lambda c: (busy.set(), queued.wait(30))))
    await asyncio.to_thread(busy.wait, 30)
    jobs = (steer(store, "r"), store.journal.transact("r", fail), steer(store, "r"))
    group = asyncio.gather(*jobs, return_exceptions=True)
    asyncio.get_running_loop().call_soon(queued.set)
    before, failed, after = await group
    await blocker

    assert (before, type(failed), after) == (2, Fatal, 3)
    assert (await store.verify("r")).entries == 3
    store.close()


async def test_a_database_error_is_the_stores_own_and_quotes_no_sql(open_store):
    with pytest.raises(StoreError, match=r"Cannot use the store: .*absent") as raised:
        await open_store().database.read(lambda c: c.exec_driver_sql("SELECT 1 FROM absent"))

    assert "SELECT" not in str(raised.value)


async def test_an_outage_is_an_outlast_error_and_an_operational_error(tmp_path):
    with pytest.raises(sa.exc.OperationalError, match="unable to open") as raised:
        await Store(f"sqlite:///{tmp_path}").id()

    assert isinstance(raised.value, StoreUnavailable)
    assert isinstance(raised.value, OutlastError)
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)
