"""A loop with no features, which shows what Temporal alone costs. Its transcript is in SQLite.

`BENCH_TOOL` says how it takes the trip for the tool: as a `local` activity, or `together` with the next
model step, which waits in this process for the result.
"""

import asyncio
import json
import os
import sqlite3
from collections import defaultdict
from datetime import timedelta
from typing import Any

import aiohttp
from reading import INSTRUCTIONS, MODEL, QUEUE, page
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

LIMIT = timedelta(minutes=1)


class Steps:
    def __init__(self, http: aiohttp.ClientSession) -> None:
        self._http = http
        self._db = sqlite3.connect(os.environ["BENCH_STORE"], isolation_level=None)
        self._db.executescript(
            "PRAGMA journal_mode=WAL; PRAGMA synchronous=NORMAL;"
            "CREATE TABLE said (run, body); CREATE INDEX i ON said (run)"
        )
        self._results: dict[str | None, asyncio.Queue[None]] = defaultdict(asyncio.Queue)

    def _add(self, message: dict[str, Any]) -> None:
        self._db.execute("INSERT INTO said VALUES (?, ?)", (activity.info().workflow_id, json.dumps(message)))

    @activity.defn
    async def model(self, task: str | None) -> dict[str, Any]:
        run = activity.info().workflow_id
        if task:
            self._add({"role": "system", "content": INSTRUCTIONS})
            self._add({"role": "user", "content": task})
        else:
            await self._results[run].get()
        said = ",".join(body for (body,) in self._db.execute("SELECT body FROM said WHERE run = ?", (run,)))
        url, body = (
            f"{os.environ['OPENAI_BASE_URL']}/chat/completions",
            f'{{"model":"{MODEL}","messages":[{said}]}}',
        )
        async with self._http.post(url, data=body) as response:
            message: dict[str, Any] = (await response.json())["choices"][0]["message"]
        self._add(message)
        return message

    @activity.defn
    async def tool(self, call: dict[str, Any]) -> None:
        text = await page(**json.loads(call["function"]["arguments"]))
        self._add({"role": "tool", "tool_call_id": call["id"], "content": text})
        self._results[activity.info().workflow_id].put_nowait(None)


@workflow.defn(sandboxed=False)
class Reader:
    @workflow.run
    async def run(self, task: str) -> str:
        reply = await workflow.execute_activity_method(Steps.model, task, start_to_close_timeout=LIMIT)
        while calls := reply.get("tool_calls"):
            if os.environ["BENCH_TOOL"] == "local":
                await workflow.execute_local_activity_method(
                    Steps.tool, calls[0], start_to_close_timeout=LIMIT
                )
            else:
                workflow.start_activity_method(Steps.tool, calls[0], start_to_close_timeout=LIMIT)
            reply = await workflow.execute_activity_method(Steps.model, None, start_to_close_timeout=LIMIT)
        return str(reply["content"])


async def serve() -> None:
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"])
    async with aiohttp.ClientSession() as http:
        steps = Steps(http)
        async with Worker(client, task_queue=QUEUE, workflows=[Reader], activities=[steps.model, steps.tool]):
            print(f"Serving {QUEUE}")
            await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
