"""The client's typed answers, keywords and rules for resuming, on a real server."""

import pytest

from integration.temporal.flows import Quote
from outlast import Agent, InvalidInput, RunLive, Runs
from outlast.testing import ScriptedModel, say
from support import records


async def test_an_output_is_of_the_clients_type_or_fails_the_verdict(client, beside, task_queue):
    served = [
        Agent("other", model=ScriptedModel(say([1])), output=list[int]),
        Agent("plain", model=ScriptedModel('{"cents": 2}')),
    ]
    async with beside(client, *served) as runs:
        other, plain = [
            await (await runs.start(Agent(each.name, model=ScriptedModel(), output=Quote), "Go.")).result()
            for each in served
        ]

    assert (other.ok, other.outcome.output) == (False, None)
    assert "does not fit its schema" in other.outcome.verified.reason
    assert (plain.ok, plain.outcome.output) == (True, Quote(cents=2))


@pytest.fixture
def unserved(client, store_url, task_queue):
    runs = Runs(client, store=store_url, task_queue=task_queue)
    yield runs
    runs.store.close()


@pytest.mark.parametrize("value", ["x", None])
async def test_a_misspelt_keyword_is_an_error_that_names_it(unserved, task_queue, value):
    run = await unserved.start("a", "Go.")
    with pytest.raises(InvalidInput, match=r'"contxt"\. Did you mean "context"'):
        await unserved.send("a", "Go.", id=task_queue, contxt=value)
    with pytest.raises(InvalidInput, match=r'"reson"\. Did you mean "reason"'):
        await run.decide("req_1", "deny", reson=value)
    with pytest.raises(TypeError, match="'stat'"):
        await unserved.list(stat=value)


async def test_a_run_that_no_worker_has_begun_is_neither_forked_nor_resumed(unserved):
    run = await unserved.start("a", "Go.")
    with pytest.raises(InvalidInput, match="has not begun, so there is nothing to fork"):
        await unserved.fork(run.id)
    with pytest.raises(RunLive):
        await unserved.resume(run.id)


async def test_a_live_run_whose_workflow_temporal_has_lost_can_be_resumed(client, unserved, task_queue):
    await records.start(unserved.store, task_queue)
    await unserved.resume(task_queue)
    assert (await client.get_workflow_handle(task_queue).describe()).close_time is None
