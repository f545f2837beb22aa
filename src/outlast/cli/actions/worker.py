"""The work of `outlast worker` and `outlast down`."""

import asyncio
import gc
from pathlib import Path

from temporalio.worker import Worker

from outlast import embedded
from outlast.activities.runtime.drain import DRAIN
from outlast.base.errors import InvalidInput
from outlast.base.records import as_duration
from outlast.cli.agents.options import AgentOptions
from outlast.cli.agents.saved_options import tell_to_resume
from outlast.cli.detached import stop_workers
from outlast.cli.execute import exit_at_once, on_interrupt
from outlast.cli.terminal import err, out
from outlast.core.protocol.steps import ROLLOVER_EVENTS
from outlast.plugin import OutlastPlugin


async def serve(
    file: Path, task_queue: str, drain: str | None, rollover_events: int | None, *, open: bool
) -> None:
    if not task_queue.strip():
        raise InvalidInput("The task queue's name is empty. Give one, or leave out --task-queue.")
    limit = DRAIN if drain is None else as_duration(drain, "--drain")
    agents = AgentOptions(file=file.absolute()).build_all()
    plugin = OutlastPlugin(
        *agents, rollover_events=ROLLOVER_EVENTS if rollover_events is None else rollover_events
    )
    await plugin.store.ready()
    stop = asyncio.Event()
    parting = "Stopped without draining. Another worker can take the runs."
    on_interrupt(stop.set, lambda: exit_at_once("\n".join([*plugin.cut_calls(), parting])))
    async with embedded.temporal_client(keep=True) as client:
        if embedded.set_open(client, open) and open:
            err.line("The embedded server is open: any user or program on this machine can drive its runs.")
        worker = Worker(client, task_queue=task_queue, plugins=[plugin], graceful_shutdown_timeout=limit)
        async with worker:
            await polling(worker)
            # What is loaded by now stays. Python's usual pace of collecting would take a tenth of the time.
            # Full collections keep about that pace, as only they free the runs that Temporal has evicted.
            gc.freeze()
            gc.set_threshold(20_000, 1, 1)
            names = ", ".join(agent.name for agent in agents)
            address = client.service_client.config.target_host
            out.line(f'Serving {names} on task queue "{task_queue}" at {address}')
            await stop.wait()
            err.line("Draining: steps in flight get time to finish. Interrupt again to stop at once.")


async def polling(worker: Worker) -> None:
    """Entering a worker only schedules its start."""
    while not worker.is_running:  # noqa: ASYNC110
        await asyncio.sleep(0.01)


async def down() -> None:
    server = embedded.server()
    stopped = await stop_workers(server.address) if server else []
    if await asyncio.to_thread(embedded.down):
        out.line("Stopped the embedded server. Its runs are kept.")
    else:
        out.line("The embedded server is not running.")
    for run_id in stopped:
        tell_to_resume(run_id)
