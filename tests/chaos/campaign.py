"""One campaign, from starting the servers to the verdict."""

import asyncio
import contextlib
import time
from collections import Counter
from typing import NamedTuple

from chaos.evidence import Evidence
from chaos.people import insist, read_ledger
from chaos.schedule import Schedule
from chaos.system import System
from support import histories

# After the last fault, a run that has not ended in this time is hung.
PATIENCE_SECONDS = 180


class Report(NamedTuple):
    """`inflicted` counts the faults of each kind, and `effective` those that had their effect."""

    inflicted: Counter
    effective: Counter
    figures: dict[str, object]
    problems: list[str]


async def campaign(folder, *, seed, faults, runs, at_once, only=(), plant=None, progress=lambda line: None):
    """Inflict every kind of fault, and at least `faults` in all.

    Beside the runs that the faults start, `at_once` ordinary ones are in flight. There are `runs` of those,
    and more for as long as faults are still to be drawn.
    """
    began, ordinary = time.monotonic(), 0
    async with System(seed, folder, plant) as system:
        await system.start_servers()
        notes, schedule = system.notes, Schedule(system, faults, only, progress)

        async def lane():
            nonlocal ordinary
            while ordinary < runs or schedule.has_room():
                ordinary += 1
                await system.people.see_through()

        async with asyncio.TaskGroup() as group:
            approver = group.create_task(system.people.attend())
            lanes = [group.create_task(lane()) for _ in range(at_once)]
            await schedule.run()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE_SECONDS):
                    await asyncio.gather(*lanes)
                    await system.all_ended()
            approver.cancel()

        evidence = Evidence(notes, system.model.log, read_ledger(folder))
        await evidence.gather(system.store)
        problems = [*evidence.problems(), *schedule.problems]
        problems += [f"A worker exited: {output}" for output in system.exits]
        problems += [f"The model was sent an invalid request: {why}" for why in system.model.invalid]
        password = system.cluster.password
        problems += [
            f"{log} shows the password" for log in folder.glob("*.log") if password in log.read_text()
        ]
        if problems:
            for run_id, record in evidence.records.items():
                (folder / f"{run_id}.jsonl").write_text("\n".join(each.model_dump_json() for each in record))
        client = system.runs.client
        executions = [len(await insist(lambda each=each: histories(client, each))) for each in notes.results]
    figures = {
        "seconds": round(time.monotonic() - began),
        "rollovers of root runs": sum(executions) - len(executions),
        **_figures(evidence),
    }
    return Report(schedule.inflicted, schedule.effective, figures, problems)


def _figures(evidence):
    notes, payments = evidence.notes, sum(map(len, evidence.ledger.values()))
    return {
        "runs": len(notes.started),
        "sub-agents": len(evidence.entries("spawn")),
        "resumes": len(notes.resumed),
        "cancels": sum(entry.via != "parent" for entry in evidence.entries("stop")),
        "steering messages": len(evidence.entries("steer")),
        "sleeps": len(evidence.entries("sleep")),
        "decisions": dict(Counter(entry.decision for entry in evidence.entries("decision"))),
        "payments": payments,
        "payments repeated by a retry": payments - len(evidence.ledger),
        "late results": len(evidence.entries("late_result")),
        "stalls": len({each.since for each in evidence.entries("stalled")}),
        "notifications": len({each["id"] for each in notes.notifications}),
        "model requests": len(evidence.log),
        "replies on record": len(evidence.entries("reply")),
        "requests that a thawed worker sent late": evidence.stragglers,
        "chains verified": sum(each.ok for each in evidence.verifications),
    }
