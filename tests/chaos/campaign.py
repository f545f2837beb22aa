"""One campaign, from starting the servers to the verdict."""

import asyncio
import contextlib
import time
from collections import Counter
from typing import NamedTuple

from temporalio.client import Client

from chaos.evidence import Evidence
from chaos.faults import Faults
from chaos.model import Model
from chaos.people import People, insist, read_ledger
from outlast import Runs
from outlast.embedded import DevServer
from support import ModelServer, eventually, histories
from support.postgres import Cluster

ROLLOVER_EVENTS = 40
# After the last fault, a run that has not ended in this time is hung.
PATIENCE_SECONDS = 180


class Report(NamedTuple):
    figures: dict[str, object]
    problems: list[str]


async def campaign(folder, *, seed, runs, faults, at_once, progress=lambda line: None):
    """Keep `at_once` runs in flight, under faults, until there have been `runs` runs and `faults` faults."""
    began, model, temporal = time.monotonic(), Model(seed), DevServer(folder / "temporal")
    (folder / "ledger").touch()
    with Cluster() as cluster, ModelServer(keep_requests=False) as server, contextlib.ExitStack() as stack:
        server.respond = model
        stack.callback(temporal.kill)
        temporal.start()
        env = {"CHAOS_FOLDER": folder, "OUTLAST_HOME": folder, "OUTLAST_ROLLOVER_EVENTS": ROLLOVER_EVENTS}
        trouble = Faults(seed, folder, temporal, cluster, model, {**server.env, **env})
        stack.callback(trouble.close)
        door = Runs(await Client.connect(temporal.address), store=cluster.url)
        stack.callback(door.store.close)
        await eventually(lambda: len(trouble.serving) == 2, timeout=90)
        people = People(seed, door, folder)

        def enough():
            return len(people.started) >= runs and trouble.counts.total() >= faults

        async def lane():
            while not enough():
                await people.see_through()
                progress(f"{len(people.results)} runs have ended, under {trouble.counts.total()} faults")

        async with asyncio.TaskGroup() as group:
            helpers = [group.create_task(work) for work in (people.attend(), trouble.supervise())]
            lanes = [group.create_task(lane()) for _ in range(at_once)]
            # Hung runs fill their lanes, and then the count of runs is never reached.
            await trouble.inflict(lambda: enough() or trouble.counts.total() > 3 * max(faults, runs))
            await asyncio.wait(lanes, timeout=PATIENCE_SECONDS)
            for task in (*lanes, *helpers):
                task.cancel()

        evidence = Evidence(people, model.log, read_ledger(folder), trouble.thaws)
        await evidence.gather(door.store)
        problems = [*evidence.problems(), *(f"A worker exited: {output}" for output in trouble.exits)]
        problems += [f"The model was sent an invalid request: {why}" for why in server.invalid]
        problems += [
            f"{log} shows the password" for log in folder.glob("*.log") if cluster.password in log.read_text()
        ]
        executions = [await insist(lambda each=each: histories(door.client, each)) for each in people.results]
    figures = {
        "seconds": round(time.monotonic() - began),
        "faults": dict(trouble.counts),
        "rollovers of root runs": sum(map(len, executions)) - len(executions),
        **_figures(evidence),
    }
    return Report(figures, problems)


def _figures(evidence):
    people, payments = evidence.people, sum(map(len, evidence.ledger.values()))
    return {
        "runs": len(people.started),
        "sub-agents": len(evidence.entries("spawn")),
        "resumes": len(people.resumed),
        "cancels": sum(entry.via != "parent" for entry in evidence.entries("stop")),
        "steering messages": len(evidence.entries("steer")),
        "sleeps": len(evidence.entries("sleep")),
        "decisions": dict(Counter(entry.decision for entry in evidence.entries("decision"))),
        "payments": payments,
        "payments repeated by a retry": payments - len(evidence.ledger),
        "late results": len(evidence.entries("late_result")),
        "model requests": len(evidence.log),
        "replies on record": len(evidence.entries("reply")),
        "requests that a thawed worker sent late": evidence.stragglers,
        "chains verified": sum(each.ok for each in evidence.verifications),
    }
