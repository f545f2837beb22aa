"""Faults of models and their providers."""

import asyncio
import contextlib
import time
from datetime import timedelta

from chaos.model import KEEP_ALIVES
from chaos.system import until
from support import call, error, say

LIMITED_RUNS, REQUESTS_A_SECOND = 8, 4


@contextlib.asynccontextmanager
async def _troubled(system, reply, agent):
    """A run that has paid, and gets only this reply from its provider until the block ends."""
    task = system.name("troubled")
    system.model.troubles[task] = lambda request: request.turn and reply
    try:
        yield await system.start(task, call("pay", label=f"{task}.pay"), agent=agent)
    finally:
        del system.model.troubles[task]


async def _fails_a_call(system, reply):
    async with _troubled(system, reply, "watchful") as run:

        async def failures():
            # A call is "lost" when another fault takes its worker.
            found = await system.entries(run.id, "no_reply")
            return [each for each in found if each.seq > paid[0].seq and each.error.kind != "lost"]

        paid = await until(lambda: system.entries(run.id, "result"))
        return (await until(failures))[0]


async def _stalls(system, refusal):
    """The stall's first entry, if the list of runs gave its cause and the webhook heard of it."""
    async with _troubled(system, refusal, "hasty") as run:
        if refusal.message not in ((await system.reaches(run.id, "stalled")).why or ""):
            return None
    if "retry-after" in refusal.headers:
        await system.wake(run)
    await until(lambda: system.notes.notified(run.id, "run.stalled"))
    return (await system.entries(run.id, "stalled"))[0]


async def cut_stream(system, luck):
    """A reply broke off, and is on record as cut."""
    return (await _fails_a_call(system, say("This breaks off", cut=True))).cut


async def keep_alives(system, luck):
    """A stream of only keep-alives timed out."""
    return "sent nothing" in (await _fails_a_call(system, KEEP_ALIVES)).error.message


async def revoked_key(system, luck):
    """A run stalled and said why."""
    return await _stalls(system, error(401, "The key is revoked."))


async def provider_outage(system, luck):
    """A run stalled after `retry_for`, and said why."""
    return await _stalls(system, error(503, "The service is down."))


async def long_retry_after(system, luck):
    """A run stalled for the three hours that it was told to, until it was woken."""
    stall = await _stalls(system, error(429, "Come back later.", headers={"retry-after": "10800"}))
    return stall and stall.retry_at - stall.at > timedelta(hours=2.9)


async def broken_model(system, luck):
    """A model that returns None or raises `CancelledError` failed its call."""
    task, words = system.name("broken"), "returned None" if luck < 0.5 else "CancelledError"
    system.notes.doomed[task] = words
    run = await system.start(f"{task} {words}", agent="broken")
    return await until(lambda: system.entries(run.id, "no_reply"))


async def rate_limit(system, luck):
    """The provider refused requests over its limit."""
    admitted, refused = [], []

    def limit(request):
        now = time.monotonic()
        # Others have used up the second in which the first request comes.
        admitted[:] = admitted or [now] * REQUESTS_A_SECOND
        if now - admitted[-REQUESTS_A_SECOND] < 1:
            refused.append(now)
            return error(429, "Too many requests.")
        return admitted.append(now)

    tasks = [system.name("limited") for _ in range(LIMITED_RUNS)]
    system.model.troubles |= dict.fromkeys(tasks, limit)
    starts = (system.start(task, call("look", label=task), pool=system.steady) for task in tasks)
    await system.ended(*await asyncio.gather(*starts))
    return refused
