"""Schedules, payload codecs and what the Temporal UI shows."""

import dataclasses
import json

import pytest
from cryptography.fernet import Fernet
from temporalio.api.common.v1 import Payload
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.client import Client, Schedule, ScheduleActionStartWorkflow, ScheduleSpec
from temporalio.converter import DataConverter, DefaultFailureConverterWithEncodedAttributes, PayloadCodec

from integration.temporal import flows
from outlast import Agent, OutlastPlugin
from outlast.models import ModelError
from outlast.testing import ScriptedModel
from support.processes import eventually


class Encrypting(PayloadCodec):
    def __init__(self):
        self.key = Fernet(Fernet.generate_key())

    async def encode(self, payloads):
        sealed = {"encoding": b"binary/encrypted"}
        return [
            Payload(metadata=sealed, data=self.key.encrypt(each.SerializeToString())) for each in payloads
        ]

    async def decode(self, payloads):
        return [Payload.FromString(self.key.decrypt(each.data)) for each in payloads]


async def test_each_firing_of_a_schedule_is_a_run_of_its_own(client, beside, task_queue):
    given = {"agent": "quoter", "task": "Quote it", "labels": {"from": "schedule"}}
    action = ScheduleActionStartWorkflow("AgentRun", given, id=task_queue, task_queue=task_queue)
    async with beside(client) as runs:
        schedule = await client.create_schedule(
            task_queue, Schedule(action, ScheduleSpec()), trigger_immediately=True
        )
        try:
            (info,) = await eventually(lambda: runs.list(labels={"from": "schedule"}))
            assert info.id.startswith(f"{task_queue}-")
            assert (await (await runs.get(info.id)).result()).ok
        finally:
            await schedule.delete()


@pytest.mark.parametrize("place", ["worker", "client"])
async def test_a_codec_leaves_nothing_readable_in_history(
    temporal_server, beside, task_queue, store_url, place
):
    converter = dataclasses.replace(
        DataConverter.default,
        payload_codec=Encrypting(),
        failure_converter_class=DefaultFailureConverterWithEncodedAttributes,
    )
    failing = Agent("failing", model=ScriptedModel(ModelError("auth", "classified failure")))
    plugins = (
        [OutlastPlugin(flows.quoter, flows.payer, failing, store=store_url)] if place == "client" else []
    )
    client = await Client.connect(temporal_server.address, data_converter=converter, plugins=plugins)
    async with beside(client, failing, plugin=not plugins) as runs:
        options = {"task_queue": task_queue}
        assert (
            await client.execute_workflow(flows.Publish.run, "classified task", id=task_queue, **options)
            == "published 7"
        )
        job = flows.Job("failing", id=f"{task_queue}-failed")
        failed = await client.execute_workflow(flows.Report.run, job, id=f"{task_queue}-report", **options)
        assert "classified failure" in failed["outcome"]["error"]["message"]
        run = await runs.start("payer", "classified task", id=f"{task_queue}-paid")
        async for request in run.requests():
            assert (await request.approve(reason="classified reason")).accepted
        assert (await run.result()).text == "Paid."

    for suffix in ("", "-run", "-failed", "-report", "-paid"):
        history = await client.get_workflow_handle(task_queue + suffix).fetch_history()
        raw = b"".join(event.SerializeToString() for event in history.events)
        assert b"binary/encrypted" in raw
        assert b"classified" not in raw


async def test_the_ui_is_told_each_tools_name_and_what_a_run_waits_for(client, beside):
    async with beside(client) as runs:
        run = await runs.start("payer", "Go")
        handle = client.get_workflow_handle(run.id)

        async def waiting():
            metadata = await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)
            return "Waiting" in metadata.current_details and metadata.current_details

        (request,) = await eventually(runs.inbox)
        assert f"approval for `pay`: `{request.id}`" in await eventually(waiting)
        await request.approve()
        await run.result()

    assert await (await handle.describe()).static_summary() == "payer"
    assert [
        json.loads(event.user_metadata.summary.data)
        async for event in handle.fetch_history_events()
        if event.activity_task_scheduled_event_attributes.activity_type.name == "outlast.tool"
    ] == ["pay"]
