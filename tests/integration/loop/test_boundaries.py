"""Users' code holds up no other run, failures are not silent, and the worker's options are kept."""

import threading
from datetime import timedelta
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel
from temporalio.api.enums.v1 import EventType
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.worker import Worker, WorkerDeploymentConfig, WorkerTuner

from outlast import Agent, OutlastPlugin, Verdict, plugin, tool
from outlast.middleware import Middleware
from outlast.testing import ScriptedModel, call
from outlast.workflows import details
from support import eventually


@pytest.mark.parametrize("nth", [1, 2, 3], ids=["judging", "dispatching", "the answer's type"])
async def test_a_slow_validator_holds_up_no_other_run(serve, nth):
    seen, release = [], threading.Event()

    def slow(value):
        seen.append(value)
        assert len(seen) != nth or release.wait(60)
        return value

    class Total(BaseModel):
        n: Annotated[int, AfterValidator(slow)]

    @tool(read_only=True)
    async def add(total: Total) -> None: ...

    model = ScriptedModel(call(add, total={"n": 1}), '{"n": 1}')
    runs = await serve(
        Agent("slow", model=model, tools=[add], output=Total), Agent("other", model=ScriptedModel("Hi."))
    )
    held = await runs.start("slow", "Go.")
    await eventually(lambda: len(seen) == nth)

    assert (await (await runs.start("other", "Go.")).result()).ok
    assert (await held.status()).state == "working"
    release.set()
    assert (await held.result()).ok


async def test_middleware_wraps_each_model_call_and_tool_call(serve):
    class Shout(Middleware):
        async def call_tool(self, call, proceed):
            return (await proceed(call)).upper()

        async def call_model(self, call, proceed):
            reply = await proceed(call)
            return reply.replace(text=reply.text and f"{reply.text}!")

    model = ScriptedModel(call("greet"), lambda prompt: prompt.messages[-1].text)
    agent = Agent("a", model=model, tools=[tool(lambda: "hello", name="greet", read_only=True)])
    runs = await serve(agent, middleware=[Shout()])

    assert (await (await runs.start("a", "Go.")).result()).text == "HELLO!"


async def test_a_bug_in_a_background_task_fails_the_workflow_task(serve, client, monkeypatch):
    monkeypatch.setattr(details, "_describe", lambda *_: 1 / 0)
    run = await (await serve(Agent("a", model=ScriptedModel("Hi.")))).start("a", "Go.")

    async def failures():
        events = (await client.get_workflow_handle(run.id).fetch_history()).events
        failed = (each for each in events if each.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED)
        return [each.workflow_task_failed_event_attributes.failure.message for each in failed]

    assert await eventually(failures) == ["division by zero"]
    await client.get_workflow_handle(run.id).terminate()


def test_a_record_refuses_a_misspelt_field():
    with pytest.raises(TypeError, match='Did you mean "reason"'):
        Verdict(passed=True, reson="x")
    with pytest.raises(TypeError, match='Did you mean "reason"'):
        Verdict(passed=True).replace(reson="x")
    assert Verdict.model_validate({"passed": True, "added_later": 1}) == Verdict(passed=True)


@pytest.mark.parametrize("database", ["postgres"])
async def test_both_workers_keep_the_users_options(client, task_queue, store_url, tmp_path, monkeypatch):
    made = []

    class Recorded(Worker):
        def __init__(self, *args, **options):
            super().__init__(*args, **options)
            made.append(self.config(active_config=True))

    monkeypatch.setattr(plugin, "Worker", Recorded)
    options = {
        "tuner": WorkerTuner.create_fixed(
            workflow_slots=5, activity_slots=7, local_activity_slots=7, nexus_slots=1
        ),
        "deployment_config": WorkerDeploymentConfig(
            WorkerDeploymentVersion("shop", "1"), True, VersioningBehavior.PINNED
        ),
        "max_activities_per_second": 30.0,
        "sticky_queue_schedule_to_start_timeout": timedelta(seconds=10),
    }
    ours = OutlastPlugin(Agent("a", model=ScriptedModel(), workspace=tmp_path), store=store_url)

    async with Recorded(client, task_queue=task_queue, plugins=[ours], **options):
        await eventually(lambda: len(made) == 2)

    assert [{name: config[name] for name in options} for config in made] == [options, options]
    assert made[1]["task_queue"].startswith(f"{task_queue}@")
    ours.store.close()
