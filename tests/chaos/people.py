"""The callers and approvers of a campaign. They keep their own notes of what they sent."""

import asyncio
import contextlib
import random
from collections import defaultdict
from dataclasses import dataclass

from temporalio.service import RPCError

from outlast.base.errors import RunEnded, RunExists, RunLive
from outlast.store import StoreUnavailable

DOWN = (RPCError, StoreUnavailable)


@dataclass
class Sent:
    """`taken` is None when an outage hid whether Temporal took it."""

    run_id: str
    token: str
    taken: bool | None = None


@dataclass
class Choice:
    run_id: str
    label: str
    choice: str
    accepted: bool = False


async def insist(function):
    while True:
        with contextlib.suppress(*DOWN):
            return await function()
        await asyncio.sleep(0.5)


def read_ledger(folder):
    """The idempotency key of each time that a payment was made, by label."""
    ledger = defaultdict(list)
    for line in (folder / "ledger").read_text().splitlines():
        label, key = line.split()
        ledger[label].append(key)
    return ledger


class People:
    def __init__(self, seed, runs, folder):
        self._seed, self._runs, self._folder = seed, runs, folder
        self.started, self.resumed, self.results = [], set(), {}
        self.signals, self.choices = [], {}

    async def see_through(self):
        """Start one run, steer it, perhaps cancel it, perhaps resume it, and wait for its result."""
        number = len(self.started)
        self.started.append(run_id := f"r{number}")
        rng = random.Random(f"{self._seed} caller {run_id}")
        with contextlib.suppress(RunExists):
            await insist(lambda: self._runs.start("clerk", run_id, id=run_id))
        run = await insist(lambda: self._runs.get(run_id))
        for _ in range(rng.randint(1, 2)):
            await asyncio.sleep(rng.uniform(0, 6))
            await self._signal(run_id, run.steer)
        if cancelled := number % 8 == 1:
            await asyncio.sleep(rng.uniform(0, 6))
            await self._signal(run_id, lambda token: run.cancel(reason=token), sure=False)
        result = await insist(run.result)
        if cancelled or number % 8 == 2:
            self.resumed.add(run_id)
            await insist(lambda: self._resume(run_id))
            result = await insist(run.result)
        self.results[run_id] = result

    async def attend(self):
        """Decide every request once. A decision that was taken is never sent again, so a lost one hangs."""
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(0.5)
                for request in await insist(self._runs.store.requests):
                    if request.request_id not in self.choices:
                        self.choices[request.request_id] = choice = self._choose(request)
                        group.create_task(self._decide(request.request_id, choice))

    def _choose(self, request):
        label = request.arguments["label"]
        luck = random.Random(f"{self._seed} {label} {request.kind}").random()
        if request.kind == "approval":
            return Choice(request.run_id, label, "approve" if luck < 0.85 else "deny")
        otherwise = "completed" if label in read_ledger(self._folder) else "abort"
        return Choice(request.run_id, label, "retry" if luck < 0.35 else otherwise)

    async def _decide(self, request_id, choice):
        # A sub-agent's request goes through its root, which is the longer way.
        run = await insist(lambda: self._runs.get(choice.run_id.split(".")[0]))
        choice.accepted = (await insist(lambda: run.decide(request_id, choice.choice, by="chaos"))).accepted

    async def _signal(self, run_id, send, *, sure=True):
        """`cancel` is not `sure`: it returns alike whether or not the run had ended."""
        self.signals.append(sent := Sent(run_id, f"<signal {len(self.signals)}>"))
        try:
            await send(sent.token)
            still_open = sure or (await self._runs.store.info(run_id)).state != "ended"
            sent.taken = True if still_open else None
        except (RunEnded, *DOWN):
            # The client retries by itself, so even a refusal may follow a try that was taken.
            return

    async def _resume(self, run_id):
        while (await self._runs.store.info(run_id)).segment == 1:
            with contextlib.suppress(RunLive):
                await self._runs.resume(run_id, "Go on.")
                return
            await asyncio.sleep(1)
