"""A worker's health check: `python polling.py QUEUE` exits 0 if this host has polled that queue lately."""

import asyncio
import socket
import sys
import time

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest

from outlast.embedded import running_client

# An idle worker begins a poll about once a minute, and Temporal lists a dead one for longer.
LATELY_SECONDS = 90


async def problem(queue: str) -> str | None:
    client = await running_client()
    if client is None:
        return "Temporal does not answer."
    described = await client.workflow_service.describe_task_queue(
        DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=queue),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
        )
    )
    host, since = socket.gethostname(), time.time() - LATELY_SECONDS
    for poller in described.pollers:
        if poller.identity.endswith(f"@{host}") and poller.last_access_time.seconds >= since:
            return None
    return f'No worker on {host} has polled "{queue}" in {LATELY_SECONDS} s.'


if __name__ == "__main__":
    sys.exit(asyncio.run(problem(sys.argv[1])))
