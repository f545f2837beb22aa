"""When each fault comes, and the count of those that had their effect."""

import asyncio
import random
import time
import traceback
from collections import Counter

from chaos.faults import ANY_TIME, BETWEEN_OUTAGES, KINDS, OUTAGES
from chaos.faults.workers import brief_freeze, freeze, kill

# A fault that takes longer is waiting for something that will not come.
FAULT_SECONDS = 150
# With this many under way, no more are drawn. Otherwise a slow machine falls ever further behind.
MOST_OPEN = 24
WORKER_FAULTS = (kill, brief_freeze, freeze)


class Schedule:
    """One of each kind comes first. After that they are drawn, until there have been `total`."""

    def __init__(self, system, total, only, progress):
        self._system, self._total, self._progress = system, total, progress
        self._wanted = {KINDS[name] for name in only or KINDS}
        self._open = 0
        self.inflicted, self.effective, self.problems = Counter(), Counter(), []

    async def run(self):
        others = [fault for fault in ANY_TIME if fault not in WORKER_FAULTS]
        async with asyncio.TaskGroup() as group:
            # Counted at once, so that the first round leaves no room for a draw in a short campaign.
            self.inflicted.update(fault.__name__ for fault in self._wanted)
            group.create_task(self._outages_and_between())
            group.create_task(self._stream(WORKER_FAULTS, (3, 3, 1), 2, self._system.one_worker_at_a_time))
            group.create_task(self._stream(others, None, 1.7, asyncio.Lock()))

    def has_room(self):
        return self.inflicted.total() < self._total

    def _rng(self, name):
        return random.Random(f"{self._system.seed} {name}")

    async def _stream(self, faults, weights, pause, turn):
        """A draw waits for its `turn`, but not for the faults before it to show their effect."""
        rng = self._rng(faults[0].__name__)
        async with asyncio.TaskGroup() as group:
            for fault in faults:
                group.create_task(self._inflict(fault, rng.random(), first=True))
            while self.has_room() and self._wanted.intersection(faults):
                await asyncio.sleep(rng.uniform(0, 2 * pause))
                while self._open >= MOST_OPEN:
                    await asyncio.sleep(0.2)
                async with turn:
                    group.create_task(self._inflict(rng.choices(faults, weights)[0], rng.random()))

    async def _outages_and_between(self):
        rng, first = self._rng("outages"), True
        while first or (self.has_room() and self._wanted.intersection((*OUTAGES, *BETWEEN_OUTAGES))):
            for fault in OUTAGES if first else rng.choices(OUTAGES, (3, 2, 1), k=5):
                await self._inflict(fault, rng.random(), first=first)
            await asyncio.gather(
                *(self._inflict(each, rng.random(), first=first) for each in BETWEEN_OUTAGES)
            )
            first = False

    async def _inflict(self, fault, luck, *, first=False):
        name, began = fault.__name__, time.monotonic()
        if fault not in self._wanted or not (first or self.has_room()):
            return
        self.inflicted[name] += not first
        self._open += 1
        try:
            async with asyncio.timeout(FAULT_SECONDS):
                missed = None if await fault(self._system, luck) else "did not have its effect"
        except TimeoutError as error:
            missed = f"was still waiting after {FAULT_SECONDS} s, at {_place(error)}"
        except Exception:
            missed = f"raised {traceback.format_exc()}"
        self._open -= 1
        self.effective[name] += not missed
        if missed:
            self.problems.append(f"The fault {name} {missed}. Expected: {fault.__doc__}")
        took = f"{time.monotonic() - began:.0f} s"
        self._progress(f"{self.inflicted.total()} faults: {name} {missed or 'had its effect'} ({took})")


def _place(error):
    frames = traceback.extract_tb(error.__cause__.__traceback__)
    return [f"{each.name}:{each.lineno}" for each in frames if "faults" in each.filename]
