"""What models, people and operators do to one run."""

import asyncio

from temporalio.client import WorkflowExecutionStatus

from chaos.people import insist
from chaos.system import ROLLOVER_EVENTS, until
from support import call

WAIT = call("wait", seconds=86400, reason="News")
# Temporal admits 10 updates at once, and each request gets two decisions.
BURST = 12


async def repeated_payment(system, luck):
    """A model asked for the same payment twice more, and a person was asked, who said no."""
    task = system.name("repeat")
    run = await system.start(task, *[call("pay", label=f"{task}.pay")] * 3)
    await system.reaches(run.id, "ended")
    return [each.request.kind for each in await system.entries(run.id, "request")].count("approval") == 1


async def wait_and_wake(system, luck):
    """A run slept until it was woken, and its model read the reason."""
    run = await system.start(system.name("sleeper"), WAIT)
    slept = (await system.reaches(run.id, "sleeping")).state == "sleeping"
    await system.wake(run, "The news is in.")
    await system.reaches(run.id, "ended")
    return slept and any(
        each.task == run.id and "The news is in." in each.prompt for each in system.model.log
    )


async def terminate(system, luck):
    """Temporal terminated a run, and its notification arrived."""
    system.notes.doomed[task := system.name("terminated")] = "terminated"
    run = await system.start(task, WAIT)
    await system.reaches(run.id, "sleeping")
    workflow = system.runs.client.get_workflow_handle(run.id)

    async def terminated():
        status = (await workflow.describe()).status
        return status == WorkflowExecutionStatus.TERMINATED or await workflow.terminate()

    await until(terminated)
    return await until(lambda: system.notes.notified(run.id, "run.ended"))


async def rollover_above_sub_agent(system, luck):
    """A parent rolled over while its sub-agent was asleep."""
    task = system.name("parent")
    system.model.scripts[f"{task}-0"] = [[WAIT], [call("refund", label=f"{task}-0.refund")]]
    run = await system.start(task, call("helper", task=f"{task}-0"))
    [spawn] = await until(lambda: system.entries(run.id, "spawn"))
    await until(lambda: system.entries(spawn.run_id, "sleep"))
    handle = system.runs.client.get_workflow_handle(run.id)
    first = (await insist(handle.describe)).run_id

    async def rolled_over():
        # Each signal is an event, so these fill the history.
        await asyncio.gather(*(insist(lambda: handle.signal("$probe")) for _ in range(ROLLOVER_EVENTS // 4)))
        await system.people.signal(run.id, run.steer)
        await asyncio.sleep(1)
        return (await handle.describe()).run_id != first

    await until(rolled_over)
    asleep = (await insist(lambda: system.store.info(spawn.run_id))).state == "sleeping"
    await system.wake(run)
    return asleep


async def burst_of_decisions(system, luck):
    """Two people decided each of a run's 12 requests, all at once."""
    system.people.unattended.add(task := system.name("burst"))
    refunds = [call("refund", label=f"{task}.{n}.refund") for n in range(BURST)]
    run = await system.start(task, refunds, pool=system.steady)
    await system.reaches(run.id, "waiting")
    requests = await system.store.requests(run.id)
    await asyncio.gather(
        *(
            system.people.decide_once(run, request, choice)
            for n, request in enumerate(requests)
            for choice in (("deny", "approve") if n % 3 else ("approve", "deny"))
        )
    )
    await until(lambda: _all_decided(system, run))
    system.people.unattended.remove(run.id)
    await system.ended(run)
    return len(requests) == BURST


async def _all_decided(system, run):
    return len(await system.entries(run.id, "decision")) >= BURST
