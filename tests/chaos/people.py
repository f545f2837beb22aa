"""The callers and approvers of a campaign. They keep their own notes of what they sent."""

import asyncio
import contextlib
import itertools
import random
from collections import defaultdict
from functools import partial

from temporalio.service import RPCError

from chaos.notes import Choice, Sent
from outlast.base.errors import RunEnded, RunExists, RunLive, RunNotFound, Unconfirmed
from outlast.store import StoreUnavailable

DOWN = (RPCError, StoreUnavailable, Unconfirmed)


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
    """The approver leaves alone the requests of the runs in `unattended`."""

    def __init__(self, seed, runs, folder, notes):
        self._seed, self._runs, self._folder, self._notes = seed, runs, folder, notes
        self._numbers, self.unattended = itertools.count(), set()

    async def start(self, runs, agent, task):
        """The task's first word is the run's id."""
        self._notes.started.append(run_id := task.split()[0])
        with contextlib.suppress(RunExists):
            await insist(lambda: runs.start(agent, task, id=run_id))
        return await insist(lambda: runs.get(run_id))

    async def start_without_id(self, runs, task):
        """Try again after an error, unless it names a run that turns out to exist."""
        run = None
        while run is None:
            try:
                run = await runs.start("clerk", task)
            except Unconfirmed as error:
                with contextlib.suppress(RunNotFound):
                    run = await insist(partial(runs.get, error.run_id))
            except DOWN:
                await asyncio.sleep(0.5)
        self._notes.started.append(run.id)
        return run

    async def await_result(self, run):
        self._notes.results[run.id] = await insist(run.result)

    async def see_through(self):
        """Start one run, steer it, perhaps cancel it, perhaps resume it, and wait for its result."""
        number = next(self._numbers)
        run = await self.start(self._runs, "clerk", f"r{number}")
        rng = random.Random(f"{self._seed} caller {run.id}")
        for _ in range(rng.randint(1, 2)):
            await asyncio.sleep(rng.uniform(0, 6))
            await self.signal(run.id, run.steer)
        if cancelled := number % 8 == 1:
            await asyncio.sleep(rng.uniform(0, 6))
            await self.signal(run.id, lambda token: run.cancel(reason=token), sure=False)
        if cancelled or number % 8 == 2:
            await insist(run.result)
            self._notes.resumed.add(run.id)
            await insist(lambda: self._resume(run.id))
        await self.await_result(run)

    async def attend(self):
        """Decide every request once. A decision that was taken is never sent again, so a lost one hangs."""
        seen = set()
        async with asyncio.TaskGroup() as group:
            while True:
                await asyncio.sleep(0.5)
                for request in await insist(self._runs.store.requests):
                    if request.request_id not in seen and request.run_id not in self.unattended:
                        seen.add(request.request_id)
                        group.create_task(self._decide(request))

    async def decide_once(self, run, request, choice):
        """With no second try, since nothing is down."""
        sent = self._note(request, choice)
        try:
            sent.answer = await self._send(run, sent)
        except DOWN as error:
            sent.answer = repr(error)

    async def signal(self, run_id, send, *, sure=True):
        """`cancel` is not `sure`: it returns alike whether or not the run had ended."""
        self._notes.signals.append(sent := Sent(run_id, f"<signal {len(self._notes.signals)}>"))
        try:
            await send(sent.token)
            still_open = sure or (await self._runs.store.info(run_id)).state != "ended"
            sent.taken = True if still_open else None
        except (RunEnded, *DOWN):
            # The client retries by itself, so even a refusal may follow a try that was taken.
            return

    def _choose(self, request):
        label = request.arguments["label"]
        luck = random.Random(f"{self._seed} {label} {request.kind}").random()
        if request.kind == "approval":
            # `pay` asks only when it is a repeat.
            return "approve" if luck < 0.85 and request.tool == "refund" else "deny"
        otherwise = "completed" if label in read_ledger(self._folder) else "abort"
        return "retry" if luck < 0.35 else otherwise

    def _note(self, request, choice):
        choices = self._notes.choices
        choices.append(Choice(request.request_id, request.arguments["label"], choice, f"p{len(choices)}"))
        return choices[-1]

    async def _decide(self, request):
        sent = self._note(request, self._choose(request))
        # A sub-agent's request goes through its root, which is the longer way.
        run = await insist(lambda: self._runs.get(request.run_id.split(".")[0]))
        try:
            sent.answer = await self._send(run, sent)
        except DOWN:
            # A refusal now may be because the first try won.
            if await insist(lambda: self._send(run, sent)) == "accepted":
                sent.answer = "accepted"

    async def _send(self, run, sent):
        ack = await run.decide(sent.request_id, sent.choice, by=sent.by)
        sent.reason = ack.reason
        return "accepted" if ack.accepted else "open" if ack.queued else "refused"

    async def _resume(self, run_id):
        while (await self._runs.store.info(run_id)).segment == 1:
            with contextlib.suppress(RunLive):
                await self._runs.resume(run_id, "Go on.")
                return
            await asyncio.sleep(1)
