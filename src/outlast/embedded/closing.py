"""Giving a key to a server that has had none, so that the plain histories on it still replay."""

import asyncio
import secrets
from collections.abc import Iterator

from google.protobuf.message import Message
from temporalio.api.common.v1 import Payload
from temporalio.client import Client

from outlast.executions import if_there

from .access import Access


async def admit_existing(access: Access, address: str) -> None:
    """Admit every payload that the server holds now."""
    client = await Client.connect(address)
    await _catch_up(client)
    async for found in client.list_workflows():
        handle = client.get_workflow_handle(found.id, run_id=found.run_id)
        with if_there():
            # The description has the details of heartbeats, which are not in history.
            described, events = await handle.describe(), (await handle.fetch_history()).events
            messages = [described.raw_description, *events]
            payloads = [payload for message in messages for payload in _payloads(message)]
            access.admit(f"workflow:{found.id}", payloads)
            access.admit(f"activity:{found.id}", payloads)
            for event in events:
                # A child's ending is read in the child's scope, and its own history may be gone.
                ending = getattr(event, event.WhichOneof("attributes") or "event_id")
                if child := getattr(ending, "workflow_execution", None):
                    access.admit(f"workflow:{child.workflow_id}", _payloads(event))
    async for schedule in await client.list_schedules():
        with if_there():
            scheduled = await client.get_schedule_handle(schedule.id).describe()
            start = scheduled.raw_description.schedule.action.start_workflow
            access.admit(f"schedule:{start.workflow_id}", _payloads(start))


async def _catch_up(client: Client) -> None:
    """The list of workflows lags, also across a restart. Once it has a new one, it has those before it."""
    name = f"outlast-closing-{secrets.token_hex(8)}"
    probe = await client.start_workflow("OutlastClosing", id=name, task_queue=name)
    while not (await client.count_workflows(f"WorkflowId = '{name}'")).count:  # noqa: ASYNC110
        await asyncio.sleep(0.05)
    await probe.terminate()


def _payloads(value: object) -> Iterator[Payload]:
    if isinstance(value, Payload):
        yield value
    elif isinstance(value, Message):
        for field, inner in value.ListFields():
            if field.message_type is None:
                continue
            is_map = field.message_type.GetOptions().map_entry
            for each in inner.values() if is_map else [inner] if isinstance(inner, Message) else inner:
                yield from _payloads(each)
