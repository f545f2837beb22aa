"""A store that a release wrote means today what it meant then. Today's code may add keys, and no more."""

import asyncio
import contextlib
import dataclasses
import json

import pytest
from temporalio.testing import ActivityEnvironment

from compatibility import internals, saved
from compatibility.agents import PDF, WIRES, agents
from compatibility.saved import without_additions
from outlast import InvalidInput, OutlastPlugin, Store, Usage
from outlast.store import RunFilter, read_receipt
from support.postgres import scratch_schema

JOURNALLED = {"outlast.model", "outlast.check", "outlast.note"}


@pytest.fixture(params=saved.releases())
def release(request):
    return request.param


@pytest.fixture(params=["sqlite", "sqlite-in-postgres", "postgres"])
def origin(request):
    return request.param


@pytest.fixture
def expected(release, origin):
    return saved.read_json(saved.RELEASES / release / origin.split("-")[0] / "expected.json.gz")


@pytest.fixture
def store_url(request, release, origin, tmp_path):
    """The test's own copy of the saved store."""
    if origin == "sqlite":
        yield saved.restore_sqlite(release, tmp_path)
        return
    with scratch_schema(request.getfixturevalue("postgres_server")) as url:
        saved.restore_postgres(release, url)
        if origin == "sqlite-in-postgres":
            saved.replace_rows(saved.restore_sqlite(release, tmp_path), url)
        yield url


@pytest.fixture
def store(store_url):
    with contextlib.closing(Store(store_url)) as store:
        yield store


async def test_every_run_reads_as_it_did(store, expected):
    assert {info.run_id for info in await store.runs(limit=None)} == set(expected["runs"])
    for run_id, run in expected["runs"].items():
        # The first release left the spend of live sub-agents out of their root's line.
        for below in await store.runs(RunFilter(root=run_id)):
            for reply in await store.entries(below.run_id, kinds=["reply"]) if not below.outcome else ():
                run["info"]["usage"] = (Usage(**run["info"]["usage"]) + reply.usage).model_dump()
                run["info"]["cost_usd"] += reply.cost_usd
        run["info"]["cost_usd"] = pytest.approx(run["info"]["cost_usd"])
        assert without_additions(await saved.describe_run(store, run_id), run) == run, run_id


async def test_every_run_and_every_saved_receipt_verifies(store, expected):
    for run_id, run in expected["runs"].items():
        found, info = await store.verify(run_id), run["info"]
        assert (found.ok, found.entries, found.head) == (True, info["seq"], info["head"]), found
    latest = [run["receipt"] for run in expected["runs"].values() if run["receipt"]]
    for receipt in latest + expected["earlier_receipts"]:
        found = await store.verify(read_receipt(json.dumps(receipt)))
        assert found.ok, found


async def test_the_ledger_has_each_saved_call_once(store, expected):
    own, copies = [], 0
    below = [info.run_id for root in expected["runs"] for info in await store.runs(RunFilter(root=root))]
    for run_id in (*expected["runs"], *below):
        entries = await store.entries(run_id)
        copied = max((entry.seq for entry in entries if entry.kind == "forked"), default=0)
        for entry in entries:
            if entry.kind == "started":
                labels = entry.labels
            elif entry.kind == "reply" or (entry.kind == "no_reply" and entry.cut):
                copies += entry.seq < copied
                own += [(labels, max(entry.charged.usd, entry.cost_usd or 0))] * (entry.seq > copied)

    assert copies
    for wanted in ({}, next(labels for labels, _ in own if labels)):
        costs = [usd for labels, usd in own if wanted.items() <= labels.items()]
        spent = await store.spend(labels=wanted)
        assert (spent.calls, spent.cost_usd) == (len(costs), pytest.approx(sum(costs)))


async def test_every_turn_has_the_messages_and_media_that_its_model_was_given(store, expected):
    for run_id, prompts in expected["prompts"].items():
        today = internals.prompts(run_id, await store.entries(run_id))
        for seq, messages in prompts.items():
            described = list(map(saved.describe_message, today[int(seq)]))
            assert without_additions(described, messages) == messages, (run_id, seq)


async def test_a_saved_turns_prompt_has_its_messages_and_says_what_is_unknown(store, expected):
    for run_id in WIRES:
        prompt, figures = await store.prompt(run_id, 2), await store.turns(run_id)
        messages = expected["prompts"][run_id][str(prompt.seq)]

        assert without_additions(list(map(saved.describe_message, prompt.messages)), messages) == messages
        assert (prompt.instructions, prompt.tools, prompt.settings, prompt.version) == (None,) * 4
        assert figures
        assert {name for each in figures for name in each.changed} <= {"model"}
        with pytest.raises(InvalidInput, match="did not record its instructions, tools, settings or version"):
            prompt.as_prompt()


async def test_a_step_that_comes_again_gets_its_saved_result_and_does_no_work(
    store, expected, model_server, client
):
    activities = internals.activities(OutlastPlugin(*agents(), store=store))
    steps = [step for step in expected["steps"] if step["info"]["activity_type"] in JOURNALLED]
    before = await store.runs(limit=None)

    for step in steps:
        environment = ActivityEnvironment(client)
        environment.info = dataclasses.replace(environment.info, **step["info"])
        result = await environment.run(activities[step["info"]["activity_type"]], step["input"])
        assert without_additions(result, step["result"]) == step["result"], step

    assert {step["info"]["activity_type"] for step in steps} == JOURNALLED
    assert (model_server.count, await store.runs(limit=None)) == (0, before)


async def test_an_ended_run_is_forked_and_resumed_with_its_conversation(serve, expected, model_server):
    runs = await serve(*agents())

    async def go_on(how, run_id):
        run = await how(run_id, task := f"Now {how.__name__} <{run_id}>.")
        assert (await run.result()).ok
        assert (await runs.store.verify(run.id)).ok
        request = next(each for each in model_server.requests if task.encode() in each.raw)
        *_, messages = expected["prompts"][run_id].values()
        results = [each["text"] for each in messages if each["role"] == "tool"]
        said = [each["text"] for each in messages if each["role"] != "tool"]

        assert len(request.tool_results) == len(results)
        assert all(map(str.startswith, request.tool_results, results))
        assert in_order(
            [*said, expected["runs"][run_id]["result"]["outcome"]["text"], task], request.messages
        )
        assert list(saved.digests(request.images)) == [
            digest for each in messages for digest in each["media"]
        ]
        assert PDF.base64.encode() not in request.raw
        assert (await runs.store.verify(read_receipt(json.dumps(expected["runs"][run_id]["receipt"])))).ok

    for how in (runs.fork, runs.resume):
        await asyncio.gather(*(go_on(how, run_id) for run_id in WIRES))


def in_order(texts, messages):
    rest = json.dumps(messages)
    for text in filter(None, texts):
        _, found, rest = rest.partition(json.dumps(text)[1:-1])
        if not found:
            return False
    return True
