import uuid

import pytest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import DataConverter
from temporalio.worker import Replayer

from integration.temporal.flows import Changes, Impatient, Job, Publish, Quote, Report, Say
from outlast import Agent, OutlastError, OutlastPlugin, RunLive, run_agent
from outlast.testing import ScriptedModel, call, say
from outlast.toolkit import ask_user
from support import next_request, reaches
from support.processes import eventually


async def start(runs, flow, given):
    return await runs.client.start_workflow(flow.run, given, id=uuid.uuid4().hex, task_queue=runs.task_queue)


async def report(runs, *job, **more):
    return await (await start(runs, Report, Job(*job, **more))).result()


@pytest.mark.parametrize(
    "converter", [DataConverter.default, pydantic_data_converter], ids=["default", "pydantic"]
)
async def test_a_sandboxed_workflow_gets_a_typed_answer_and_replays(temporal_server, beside, converter):
    async with beside(await Client.connect(temporal_server.address, data_converter=converter)) as runs:
        parent = await start(runs, Publish, "Quote it")

        assert await parent.result() == "published 7"
        assert [info.id for info in await runs.list(labels={"team": "a"})] == [f"{parent.id}-run"]
        replayer = Replayer(
            workflows=[Publish], data_converter=converter, plugins=[OutlastPlugin(store=runs.store)]
        )
        await replayer.replay_workflow(await parent.fetch_history())


async def test_a_workflows_changed_copy_of_an_agent_is_refused(client, beside):
    async with beside(client) as runs:
        assert "changes its instructions" in await (await start(runs, Changes, "Quote it")).result()


async def test_every_ending_is_a_result_and_no_output_has_the_wrong_type(client, beside, task_queue):
    agents = [
        Agent("mute", model=ScriptedModel()),
        Agent("long", model=ScriptedModel(say(Quote(cents=1, note="x" * 140_000))), output=Quote),
        Agent("other", model=ScriptedModel(say([1])), output=list[int]),
        Agent("plain", model=ScriptedModel('{"cents": 2}')),
    ]
    async with beside(client, *agents) as runs:
        mute, long, other, plain = [await report(runs, a.name, id=task_queue + a.name) for a in agents]
        refused = [
            await report(runs, "nobody"),
            await report(runs, "plain", " "),
            await report(runs, "plain", id=plain["run_id"]),
        ]

    assert mute["outcome"]["error"]["kind"] == "bad_request"
    assert (long["truncated"], long["outcome"]["output"]) == (True, None)
    assert (other["ok"], other["outcome"]["output"]) == (False, None)
    assert plain["typed"]
    assert "nobody" in refused[0]["outcome"]["error"]["message"]
    assert [each["outcome"]["error"]["kind"] for each in refused[1:]] == ["invalid_input", "run_exists"]


async def test_cancelling_the_parent_ends_the_run_first(client, beside, task_queue):
    async with beside(client) as runs:
        parent = await start(runs, Report, Job("payer", id=task_queue))
        await eventually(runs.inbox)
        assert (await report(runs, "payer", id=task_queue))["outcome"]["error"]["kind"] == "run_exists"
        await parent.cancel()
        with pytest.raises(WorkflowFailureError):
            await parent.result()

        assert (await parent.describe()).status == WorkflowExecutionStatus.CANCELED
        assert (await runs.store.result(task_queue)).outcome.kind == "cancelled"


async def test_a_parent_that_catches_its_cancellation_has_the_whole_result(client, beside, task_queue):
    # With no cache, the parent is evicted and replayed at every step.
    async with beside(client, max_cached_workflows=0) as runs:
        parent = await start(runs, Impatient, task_queue)
        await eventually(runs.inbox)
        await parent.cancel()

        assert await parent.result() == ["cancelled", "Paying.", 1]


@pytest.mark.parametrize(("how", "kind"), [("cancel", "cancelled"), ("terminate", "failed")])
async def test_a_run_that_temporal_closes_is_flagged_as_incomplete(client, beside, task_queue, how, kind):
    async with beside(client) as runs:
        parent = await start(runs, Report, Job("payer", id=task_queue))
        await eventually(runs.inbox)
        await getattr(client.get_workflow_handle(task_queue), how)()
        result = await parent.result()

    assert (result["outcome"]["kind"], result["truncated"], result["stats"]["cost_usd"]) == (kind, True, None)


async def test_outside_a_workflow_the_error_points_to_runs():
    with pytest.raises(OutlastError, match=r"Runs\.start"):
        await run_agent("quoter", "Go")


async def test_a_workflows_message_starts_joins_or_resumes_a_run_and_replays(client, beside, task_queue):
    ask = call("ask_user", question="Which?")
    model = ScriptedModel("One.", "Two.", "Three.", ask, "Four.", ask, say("Hm.", ask))
    async with beside(client, Agent("chat", model=model, tools=[ask_user()])) as runs:
        parents = []

        async def send(task, **options):
            parents.append(
                await start(runs, Say, {"agent": "chat", "task": task, "id": task_queue, **options})
            )
            return parents[-1]

        async def reply(task, **options):
            return (await (await send(task, **options)).result())[1]

        files = [{"data": "Tm90ZXM="}]
        assert [await reply("Hi.", message_id=key, attachments=files) for key in "aab"] == [
            "One.",
            "One.",
            "Two.",
        ]
        assert await reply("", resume=True) == "Three."
        await next_request(run := await runs.send("chat", "Ask.", id=task_queue))
        assert await reply("", resume=True) == str(RunLive(task_queue))
        assert await reply("That one.", message_id="c") == "Four."
        said = [each for each in await run.messages() if each.role == "user"]
        assert ([each.text for each in said], said[1].attachments[0].data) == (
            ["Hi.", "Hi.", "Ask.", "That one."],
            b"Notes",
        )

        await next_request(await runs.send("chat", "Ask.", id=task_queue))
        joined = await send("This one.", message_id="d")
        await reaches(runs, run, "request", 3)

        async def waits_for_the_ending():
            return any(
                each.HasField("timer_started_event_attributes")
                for each in (await joined.fetch_history()).events
            )

        await eventually(waits_for_the_ending)
        await joined.cancel()
        assert await joined.result() == ["cancelled", "Hm."]
        replayer = Replayer(workflows=[Say], plugins=[OutlastPlugin(store=runs.store)])
        for parent in parents[-2:]:
            await replayer.replay_workflow(await parent.fetch_history())
