"""Faults of worker processes."""

import asyncio
import contextlib
import time

from chaos.system import until
from support import call

RUNS_IN_A_FREEZE = 8
PAST_THE_HEARTBEAT_SECONDS = 16
# Calls that are safe to repeat get 25 s from a stopping worker.
PAST_THE_GRACE_SECONDS = 28


@contextlib.asynccontextmanager
async def _paying_worker(system):
    """A shared worker that has made a payment and not reported it. No other fault takes either worker."""
    async with system.one_worker_at_a_time:
        await until(system.shared.serving)
        run, hold = await system.hold("pay")
        yield system.shared.with_pid(hold.pids()[0]), run, hold


@contextlib.contextmanager
def _frozen(system, worker):
    worker.freeze()
    try:
        yield
    finally:
        worker.thaw()
        system.notes.thaws.append(time.time())


async def kill(system, luck):
    """A payment in flight went to recovery."""
    async with _paying_worker(system) as (worker, run, hold):
        worker.kill()
        system.shared.replace(worker)
        hold.release()
    await system.reaches(run.id, "ended")
    return "recovery" in [each.request.kind for each in await system.entries(run.id, "request")]


async def freeze(system, luck):
    """A payment in flight went to recovery, and its late result settled that."""
    async with _paying_worker(system) as (worker, run, hold):
        system.people.unattended.add(run.id)
        with _frozen(system, worker):
            # Temporal hands tasks to the frozen worker's open polls, and each waits for a heartbeat timeout.
            # With no other runs to use those up, the payment's retries would meet them one after another.
            for task in [system.name("meanwhile") for _ in range(RUNS_IN_A_FREEZE)]:
                await system.start(task, call("browse", label=task))
            await system.reaches(run.id, "waiting")
        hold.release()
        closed = await until(lambda: system.entries(run.id, "decision", "ended"))
    return getattr(closed[0], "via", None) == "late_result"


async def brief_freeze(system, luck):
    """A payment in flight stood still, and finished after the thaw."""
    async with _paying_worker(system) as (worker, _, hold):
        with _frozen(system, worker):
            await asyncio.sleep(0.5 + 2 * luck)
            stood = not hold.left()
        hold.release()
        return await until(hold.left) and stood


async def deploy(system, luck):
    """A worker stayed for a slow payment after SIGTERM, and then left."""
    async with system.pool(system.name("deploy")) as pool:
        run, hold = await system.hold("pay", pool)
        system.notes.sheltered.add(run.id)
        pool.replace(old := pool.workers[0])
        old.process.terminate()
        await asyncio.sleep(PAST_THE_GRACE_SECONDS)
        stayed = old.alive
        hold.release()
        await until(lambda: not old.alive)
        await system.ended(run)
    return stayed and old.process.returncode == 0


async def missing_agent(system, luck):
    """A run stalled and named its agent, until a deploy brought that back."""

    async def redeploy(**env):
        pool.replace(old := pool.workers[0], **env)
        await asyncio.to_thread(old.terminate)

    async with system.pool(task := system.name("missing")) as pool:
        turns = call("wait", seconds=86400), call("pay", label=f"{task}.pay")
        run = await system.start(task, *turns, agent="hasty", pool=pool)
        await system.reaches(run.id, "sleeping")
        await redeploy(CHAOS_WITHOUT="hasty")
        await system.wake(run)
        why = (await system.reaches(run.id, "stalled")).why
        await redeploy()
        await system.ended(run)
        # Only this pool's worker can deliver it.
        await until(lambda: system.notes.notified(run.id, "run.stalled"))
    return 'no agent "hasty"' in (why or "")


async def deadly_tool(system, luck):
    """A read-only call killed three workers, two of them under another run's call."""
    async with system.pool(system.name("deadly"), exits=(exits := [])) as pool:
        (bystander, browse), (killer, crash) = await asyncio.gather(
            system.hold("browse", pool), system.hold("crash", pool)
        )
        system.notes.bystanders.add(bystander.id)
        for death in (1, 2):
            crash.set()
            await until(lambda death=death: len(crash.pids()) >= death <= len(browse.pids()))
            crash.release()
            await until(lambda death=death: len(exits) >= death)
        browse.release()
        try:
            await system.ended(bystander, killer)
        finally:
            system.notes.deaths[killer.id] = len(exits)
    return len(exits) >= 3 and browse.pids()[:2] == crash.pids()[:2]


async def blocking_tool(system, luck):
    """An async tool blocked past the heartbeat timeout beside a payment, and the log named it."""
    async with system.pool(system.name("blocking")) as pool:
        payer, pay = await system.hold("pay", pool)
        blocker, hog = await system.hold("hog", pool)
        system.notes.sheltered |= {payer.id, blocker.id}
        await asyncio.sleep(PAST_THE_HEARTBEAT_SECONDS)
        hog.release()
        pay.release()
        await system.ended(payer, blocker)
        return '"hog"' in pool.workers[0].output
