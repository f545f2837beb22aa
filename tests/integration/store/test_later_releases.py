"""A record that a later release has added to."""

import json

import pytest
import sqlalchemy as sa

from outlast import OutlastError
from outlast.core.protocol.lineage import Bounds
from outlast.store.fold import link
from outlast.store.forks import copy_fork
from outlast.store.schema import entries, runs
from support.records import end, start


async def write_as_a_later_release(store, **fields):
    def append(connection):
        run = connection.execute(sa.select(runs).filter_by(run_id="r")).one()
        body = json.dumps({"seq": run.seq + 1, "at": "2030-01-01T00:00:00Z", "turn": 0, **fields})
        head = link(run.head, "r", body)
        row = {
            "run_id": "r",
            "seq": run.seq + 1,
            "kind": fields["kind"],
            "turn": 0,
            "hash": head,
            "body": body,
        }
        connection.execute(entries.insert(), row)
        connection.execute(runs.update().filter_by(run_id="r").values(seq=run.seq + 1, head=head))
        return body

    return await store.database.write(append)


async def test_new_keys_and_kinds_are_read_verified_and_passed_over(open_store):
    await start(store := open_store(), "r")
    nested = {"budget": {"turns": 3, "joules": 5}, "policy": {"deny": ["exec:*"], "colour": "red"}}
    written = [
        await write_as_a_later_release(store, kind="steer", text="Hi.", mood="calm", **nested),
        await write_as_a_later_release(store, kind="weather", degrees=3),
    ]
    await end(store, "r")

    _, steer, unknown, ended = await store.entries("r")
    assert (steer.text, steer.budget.turns, ended.kind) == ("Hi.", 3, "ended")
    assert (unknown.kind, unknown.seq, unknown.stored) == ("unknown", 3, json.loads(written[1]))
    assert (await store.verify(await store.receipt("r"))).ok

    changed = entries.update().filter_by(run_id="r", seq=3).values(body=written[1].replace("3}", "4}"))
    await store.database.write(lambda connection: connection.execute(changed))
    assert "Entry 3 was changed" in (await store.verify("r")).problem


async def test_a_new_value_verifies_and_is_listed_but_no_worker_builds_on_it(open_store):
    await start(store := open_store(), "r")
    await write_as_a_later_release(store, kind="stop", cause="eclipse")

    assert (await store.verify("r")).ok
    assert [entry.kind for entry in await store.entries("r")] == ["started", "unknown"]
    with pytest.raises(OutlastError, match=r'entry 2 of run "r".*Upgrade'):
        await end(store, "r")


async def test_a_fork_keeps_what_this_release_cannot_read(open_store):
    await start(store := open_store(), "r")
    billed = {"step": "m1", "purpose": "turn", "model": "m", "mood": "calm"}
    written = [
        await write_as_a_later_release(store, kind="weather", degrees=3),
        await write_as_a_later_release(store, kind="model_call", attempt=1, priced=False, **billed),
        await write_as_a_later_release(store, kind="reply", text="Hi.", cost_usd=None, **billed),
    ]
    fork = await store.read_fork("fork", "r", 1)
    await store.journal.transact("fork", lambda tx: copy_fork(tx, fork, Bounds(), None, {}), create=True)

    bodies = sa.select(entries.c.body).filter_by(run_id="fork").order_by(entries.c.seq)
    assert (await store.database.read(lambda connection: connection.scalars(bodies).all()))[1:4] == written
    assert (await store.verify("fork")).ok
