"""Temporal's Worker Versioning, with two builds on one task queue."""

import contextlib
import json
from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import RoutingConfigUpdateState
from temporalio.api.workflowservice import v1 as api
from temporalio.common import VersioningBehavior, WorkerDeploymentVersion
from temporalio.service import RPCError
from temporalio.worker import Worker, WorkerDeploymentConfig

from outlast import Agent, OutlastPlugin, Runs, Store, Webhook, tool
from support import MODEL, call, eventually, histories, next_request, say
from support.receiver import receiving

PINNED, AUTO, UNSET = (VersioningBehavior[name] for name in ("PINNED", "AUTO_UPGRADE", "UNSPECIFIED"))


def agent(build, folder):
    @tool
    def stamp() -> str:
        return build

    helper = Agent("helper", model=MODEL, version=build)
    return Agent("a", model=MODEL, version=build, tools=[stamp], subagents=[helper], workspace=folder)


def respond(request):
    script = [say("Helped.")] if "Help." in request.task else [call("stamp"), call("helper", task="Help.")]
    return [*script, say("Done.")][request.turn]


async def make_current(client, name, build):
    """Once both of the build's task queues have joined it, and until every queue has heard."""
    service, where = client.workflow_service, {"namespace": client.namespace}
    version = {"deployment_name": name, "build_id": build}

    async def chosen():
        with contextlib.suppress(RPCError):
            asked = api.DescribeWorkerDeploymentVersionRequest(**where, deployment_version=version)
            queues = (await service.describe_worker_deployment_version(asked)).version_task_queues
            wanted = api.SetWorkerDeploymentCurrentVersionRequest(**where, **version, identity="test")
            return len(queues) == 3 and await service.set_worker_deployment_current_version(wanted)

    async def heard():
        asked = api.DescribeWorkerDeploymentRequest(**where, deployment_name=name)
        state = (
            await service.describe_worker_deployment(asked)
        ).worker_deployment_info.routing_config_update_state
        return state == RoutingConfigUpdateState.ROUTING_CONFIG_UPDATE_STATE_COMPLETED

    await eventually(chosen, timeout=60)
    await eventually(heard, timeout=60)


@pytest.mark.parametrize("database", ["postgres"])
@pytest.mark.parametrize(
    ("default", "chosen", "ends_on"),
    [(PINNED, UNSET, "1"), (UNSET, UNSET, "2"), (PINNED, AUTO, "2")],
    ids=["pinned", "no default", "upgrading"],
)
async def test_a_waiting_run_stays_on_its_build_or_moves_to_the_new_one(
    client, task_queue, store_url, model_server, tmp_path, patient_deciders, default, chosen, ends_on
):
    model_server.respond = respond
    async with receiving() as receiver, contextlib.AsyncExitStack() as stack:
        store = stack.enter_context(contextlib.closing(Store(store_url)))
        runs = Runs(client, store=store, task_queue=task_queue)

        async def deploy(build):
            webhook = Webhook(url=receiver.url, secret="key")
            plugin = OutlastPlugin(
                agent(build, tmp_path),
                store=store,
                webhook=webhook,
                rollover_events=25,
                versioning_behavior=chosen,
            )
            config = WorkerDeploymentConfig(WorkerDeploymentVersion(task_queue, build), True, default)
            options = {"deployment_config": config, "graceful_shutdown_timeout": timedelta(milliseconds=100)}
            serving = await stack.enter_async_context(contextlib.AsyncExitStack())
            await serving.enter_async_context(
                Worker(client, task_queue=task_queue, plugins=[plugin], **options)
            )
            await make_current(client, task_queue, build)
            return serving

        def told(event):
            return {body["run_id"] for _, raw in receiver.got if (body := json.loads(raw))["event"] == event}

        old = await deploy("1")
        run, left = [await runs.start("a", "Go.") for _ in range(2)]
        await eventually(lambda: told("request.opened") == {run.id, left.id}, timeout=60)
        await deploy("2")
        await (await next_request(run)).approve()

        assert (await run.result()).ok
        assert (await run.tool_calls())[0].result == ends_on
        assert [each[0] for each in (await run.summary()).versions] == sorted({"1", ends_on})
        (spawn,) = await store.entries(run.id, kinds=["spawn"])
        assert [each[0] for each in (await store.summary(spawn.run_id)).versions] == [ends_on]
        executions = await histories(client, run.id)
        scheduled = [event.activity_task_scheduled_event_attributes for h in executions for event in h.events]
        assert len(executions) > 1
        assert any(each.task_queue.name.startswith(f"{task_queue}@") for each in scheduled)
        assert await runs.last_poll(task_queue)

        # With its build gone, a run's watch and notifications must still act, on the new one.
        await old.aclose()
        await client.get_workflow_handle(left.id).terminate()
        await eventually(lambda: told("run.ended") >= {run.id, left.id}, timeout=60)
        if ends_on == "1":
            await (await runs.resume(left.id)).result()
            assert [each[0] for each in (await store.info(left.id)).versions] == ["1", "2"]
