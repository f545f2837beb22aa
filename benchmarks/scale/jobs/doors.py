"""The four interfaces. Each does a thing as its users would, and returns once that is done."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
from benchmarks.harness.processes import BenchmarkFailed

from outlast import Media

from ..rig import Rig

AGENTS = Path(__file__).with_name("agents.py")
LABELS = {"tenant": "acme"}
APPROVERS = ("payables", "controller")


def _attached(files: Sequence[Path]) -> list[dict[str, Any]]:
    return [Media.from_file(file).model_dump(mode="json") for file in files]


@dataclass
class Python:
    rig: Rig
    name = "Python"

    async def run(self, run_id: str, agent: str, task: str, files: Sequence[Path] = ()) -> None:
        attachments = map(Media.from_file, files)
        run = await self.rig.runs.start(agent, task, id=run_id, attachments=attachments, labels=LABELS)
        await run.result()

    async def wake(self, run_id: str) -> None:
        await (await self.rig.runs.get(run_id)).wake()

    async def inbox(self) -> int:
        return len(await self.rig.runs.inbox())

    async def approve(self, run_id: str, request_id: str, by: str) -> None:
        await (await self.rig.runs.get(run_id)).decide(request_id, "approve", by=by, roles=["finance"])

    async def diff(self, run_id: str) -> int:
        return len((await (await self.rig.runs.get(run_id)).diff()).files)

    async def fork(self, run_id: str, new_id: str) -> None:
        await (await self.rig.runs.fork(run_id, "Go on.", id=new_id)).result()

    async def receipt(self, run_id: str) -> str:
        return (await self.rig.runs.store.receipt(run_id)).model_dump_json()


@dataclass
class Temporal:
    rig: Rig
    name = "Temporal client"

    async def run(self, run_id: str, agent: str, task: str, files: Sequence[Path] = ()) -> None:
        await self._execute(run_id, agent=agent, task=task, attachments=_attached(files), labels=LABELS)

    async def wake(self, run_id: str) -> None:
        await self.rig.runs.client.get_workflow_handle(run_id).signal("wake")

    async def approve(self, run_id: str, request_id: str, by: str) -> None:
        decision = {"request_id": request_id, "decision": "approve", "by": by, "roles": ["finance"]}
        await self.rig.runs.client.get_workflow_handle(run_id).signal("decide", decision)

    async def fork(self, run_id: str, new_id: str) -> None:
        await self._execute(new_id, fork={"run_id": run_id}, task="Go on.")

    async def _execute(self, run_id: str, **given: object) -> None:
        await self.rig.runs.client.execute_workflow("AgentRun", given, id=run_id, task_queue="outlast")


@dataclass
class CommandLine:
    rig: Rig
    name = "command line"

    async def __call__(self, *arguments: str) -> str:
        async with self.rig.spawn(*arguments) as process:
            output = (await process.communicate())[0].decode()
        if process.returncode:
            raise BenchmarkFailed(f"`outlast {arguments[0]}` failed:\n{output[-2000:]}")
        return output

    async def run(self, run_id: str, agent: str, task: str, files: Sequence[Path] = ()) -> None:
        options = [f"--label={key}={value}" for key, value in LABELS.items()]
        options += [f"--attach={file}" for file in files]
        await self("run", task, f"--agent={AGENTS}:{agent}", f"--id={run_id}", *options)

    async def wake(self, run_id: str) -> None:
        await self("wake", run_id)

    async def inbox(self) -> int:
        return len(json.loads(await self("inbox", "--json")))

    async def approve(self, run_id: str, request_id: str, by: str) -> None:
        await self("approve", request_id, f"--by={by}", "--role=finance")

    async def diff(self, run_id: str) -> int:
        return len(re.findall(r"^diff --git ", await self("diff", run_id), re.MULTILINE))

    async def fork(self, run_id: str, new_id: str) -> None:
        await self("fork", run_id, "Go on.", f"--id={new_id}")

    async def receipt(self, run_id: str) -> str:
        return await self("receipt", run_id)


@dataclass
class Console:
    http: httpx.AsyncClient
    name = "console"

    async def __call__(self, route: str, body: object = None, by: str = APPROVERS[0]) -> httpx.Response:
        method, headers = "GET" if body is None else "POST", {"Authorization": f"Bearer {token_of(by)}"}
        return (
            await self.http.request(method, f"/api/{route}", json=body, headers=headers)
        ).raise_for_status()

    async def run(self, run_id: str, agent: str, task: str, files: Sequence[Path] = ()) -> None:
        message = {"id": run_id, "agent": agent, "text": task, "attachments": _attached(files)}
        await self("messages", message | {"labels": LABELS})
        await self(f"runs/{run_id}/events")

    async def wake(self, run_id: str) -> None:
        await self(f"runs/{run_id}/wake", {})

    async def inbox(self) -> int:
        return len((await self("inbox?limit=500")).json()["requests"])

    async def approve(self, run_id: str, request_id: str, by: str) -> None:
        await self(f"requests/{request_id}/decision", {"decision": "approve"}, by)

    async def diff(self, run_id: str) -> int:
        return len((await self(f"runs/{run_id}/diff")).json()["files"])

    async def fork(self, run_id: str, new_id: str) -> None:
        await self(f"runs/{run_id}/fork", {"id": new_id, "task": "Go on."})
        await self(f"runs/{new_id}/events")

    async def receipt(self, run_id: str) -> str:
        return (await self(f"runs/{run_id}/receipt")).text


def token_of(approver: str) -> str:
    return f"benchmark-token-{approver}"


Door = Python | Temporal | CommandLine | Console
