"""A worker to copy: `python worker.py`. TEMPORAL_* and OUTLAST_STORE say where it connects."""

import asyncio
import os
import signal

from temporalio.worker import Worker

from outlast import Agent, Budget, OutlastPlugin
from outlast.embedded import temporal_client
from outlast.toolkit import files

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

assistant = Agent(
    "assistant",
    model=os.environ.get("OUTLAST_MODEL", "anthropic:claude-sonnet-5-5"),
    instructions="Help with the files in the workspace.",
    tools=[files()],
    workspace=os.environ.get("OUTLAST_WORKSPACE", "."),
    budget=Budget(turns=100),
)


async def main() -> None:
    stop = asyncio.Event()
    for number in STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with temporal_client(keep=True) as client:
        print(f'Serving task queue "outlast" on {client.service_client.config.target_host}', flush=True)
        # Leaving the block drains the worker, for as long as its `graceful_shutdown_timeout`.
        async with Worker(client, task_queue="outlast", plugins=[OutlastPlugin(assistant)]):
            await stop.wait()
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_DFL)  # A second signal ends the process at once.


if __name__ == "__main__":
    asyncio.run(main())
