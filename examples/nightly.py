"""A coding agent that runs each night with nobody there. See README.md in this folder."""

import asyncio
import contextlib
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import ApplicationError

with workflow.unsafe.imports_passed_through():
    from nightly_coder import coder, discard, publish
    from temporalio.client import (
        Schedule,
        ScheduleActionStartWorkflow,
        ScheduleAlreadyRunningError,
        ScheduleSpec,
    )
    from temporalio.worker import Worker

    from outlast import Done, OutlastPlugin, run_agent
    from outlast.embedded import temporal_client

NAME = "nightly-coder"


@workflow.defn
class Nightly:
    @workflow.run
    async def run(self, task: str) -> str | None:
        """The branch that holds the work, or None if there was nothing to change."""
        result = await run_agent(coder, task, labels={"job": NAME})
        # `ok` alone would also be true of a run that nothing checked.
        if not (result.ok and isinstance(result.outcome, Done) and result.outcome.verified):
            raise ApplicationError(f"Nothing was published. See `outlast show {result.run_id}`.")
        limit = timedelta(minutes=30)
        branch = await workflow.execute_activity(publish, result.run_id, schedule_to_close_timeout=limit)
        await workflow.execute_activity(discard, result.run_id, schedule_to_close_timeout=limit)
        return branch


async def main() -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    action = ScheduleActionStartWorkflow(Nightly.run, "Make the tests pass.", id=NAME, task_queue=NAME)
    schedule = Schedule(action=action, spec=ScheduleSpec(cron_expressions=["0 3 * * *"]))
    async with temporal_client() as client:
        with contextlib.suppress(ScheduleAlreadyRunningError):
            await client.create_schedule(NAME, schedule, trigger_immediately=True)
        async with Worker(
            client,
            task_queue=NAME,
            workflows=[Nightly],
            activities=[publish, discard],
            activity_executor=ThreadPoolExecutor(100),
            max_concurrent_activities=100,
            plugins=[OutlastPlugin(coder)],
        ):
            print(f'Serving "{NAME}" on {client.service_client.config.target_host}', flush=True)
            await stop.wait()


if __name__ == "__main__":
    asyncio.run(main())
