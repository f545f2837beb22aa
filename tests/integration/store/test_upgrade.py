"""A store from before the figures and the search were projected comes out of its migration with both."""

import contextlib
import sqlite3

import pytest
import sqlalchemy as sa

from compatibility import saved
from outlast import Store
from outlast.store import HealthQuery, RunFilter
from support.records import end, start


@pytest.fixture
def store(database, store_url, tmp_path):
    if database == "sqlite":
        store_url = saved.restore_sqlite("12f4707", tmp_path)
    else:
        saved.restore_postgres("12f4707", store_url)
    with contextlib.closing(Store(store_url)) as store:
        yield store


async def test_saved_runs_have_true_figures_and_are_found_by_their_words(store):
    roots = await store.runs(limit=None)
    below = [info for root in roots for info in await store.runs(RunFilter(root=root.run_id))]
    paid, errors, live = {}, 0, 0
    for info in (*roots, *below):
        entries = await store.entries(info.run_id)
        copied = max((entry.seq for entry in entries if entry.kind == "forked"), default=0)
        ended = max((entry.seq for entry in entries if entry.kind == "ended"), default=0)
        bills = [each for each in entries[copied:] if each.kind in ("reply", "no_reply")]
        paid[info.run_id] = sum(each.cost_usd or 0 for each in bills)
        live += sum(each.cost_usd or 0 for each in bills if each.seq > ended)
        errors += sum(each.kind == "result" and each.status == "error" for each in entries[copied:ended])
        assert (info.forked_from is not None) == bool(copied)
        said = [each.task for each in entries if each.kind == "started"]
        said += [each.text for each in entries if each.kind == "steer"]
        said += [each.text for each in entries if each.kind == "decision" and each.decision == "answer"]
        words = " ".join(word.upper() for text in reversed(said) for word in text.split()[-2:])
        assert info in await store.runs(RunFilter(search=words, root=info.root_id))

    (health,) = await store.health(HealthQuery(by=()))
    assert (health.cost_usd, health.tool_errors) == (pytest.approx(sum(paid.values()) - live), errors)
    assert health.segments > health.runs
    assert any(info.forked_from for info in roots)
    for info in roots:
        tree = paid[info.run_id] + sum(paid[each.run_id] for each in below if each.root_id == info.run_id)
        assert info.own.cost_usd in (None, pytest.approx(tree))


async def test_encrypted_runs_are_projected_again_and_a_damaged_one_keeps_its_figures(store_url):
    def outdate(connection):
        connection.execute(sa.text("INSERT INTO outlast_outdated SELECT run_id FROM outlast_runs"))
        connection.execute(sa.text("DELETE FROM outlast_words"))
        connection.execute(sa.text("UPDATE outlast_entries SET body = '?' WHERE run_id = 'damaged'"))

    keys = "a key of sixteen characters"
    with contextlib.closing(Store(store_url, keys=keys)) as store:
        for run_id in ("damaged", "whole"):
            await start(store, run_id, "first " * 100 + "last")
            await end(store, run_id)
        await store.database.write(outdate)

    with contextlib.closing(Store(store_url, keys=keys)) as store:
        assert [len(await store.runs(RunFilter(search=word))) for word in ("first", "last")] == [2, 1]
        assert (await store.health())[0].runs == 2


async def test_a_record_that_lacks_an_entry_does_not_keep_the_store_from_opening(tmp_path):
    url = saved.restore_sqlite("12f4707", tmp_path)
    with contextlib.closing(sqlite3.connect(tmp_path / "saved.db")) as database, database:
        database.execute("DELETE FROM outlast_entries WHERE run_id = 'thinned' AND seq = 7")

    with contextlib.closing(Store(url)) as store:
        assert not (await store.verify("thinned")).ok
