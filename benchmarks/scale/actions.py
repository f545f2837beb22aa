"""What a turn is billed: Temporal's actions, and the prompt bytes that a provider can cache."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator
from itertools import pairwise, takewhile

from temporalio.client import WorkflowExecutionStatus

from outlast import Run

from .figures import Figure, listed
from .model import reading
from .rig import Rig, Sizes, finish, fresh_rig


async def measure(sizes: Sizes) -> list[Figure]:
    async with fresh_rig() as rig, rig.warm_worker():
        actions, share = await asyncio.gather(_actions(rig), _extending(rig, sizes.turns))
    return [*actions, share]


async def heartbeats(rig: Rig, run: Run) -> AsyncIterator[None]:
    """Yields as each new heartbeat reaches the server, until the run ends."""
    handle, seen = rig.runs.client.get_workflow_handle(run.id), None
    while (described := await handle.describe()).status == WorkflowExecutionStatus.RUNNING:
        beats = {
            (pending.activity_id, pending.last_heartbeat_time.ToNanoseconds())
            for pending in described.raw_description.pending_activities
            if pending.last_heartbeat_time.ToNanoseconds() > pending.last_started_time.ToNanoseconds()
        }
        seen = beats if seen is None else seen
        for _ in beats - seen:
            yield
        seen |= beats
        await asyncio.sleep(0.2)


async def _actions(rig: Rig) -> list[Figure]:
    """A turn is the difference between a run that has it and a run that only answers."""
    bare = await _count(rig, await rig.start(rig.model.script()))
    whole = await _count(rig, await rig.start(rig.model.script(*reading(1, seconds=20, lines=200))))
    turn = whole - bare
    return [
        Figure(
            "Actions a turn: a 20 s model call and an ordinary tool", listed(turn), "4", turn.total() <= 4
        ),
        Figure("Actions of a run that answers at once", listed(bare)),
    ]


async def _count(rig: Rig, run: Run) -> Counter[str]:
    counts = Counter(starts=1, heartbeats=len([None async for _ in heartbeats(rig, run)]))
    await finish(run)
    batches = set()
    async for event in rig.runs.client.get_workflow_handle(run.id).fetch_history_events():
        counts["activities"] += event.activity_task_started_event_attributes.attempt
        counts["timers"] += event.HasField("timer_started_event_attributes")
        if (marker := event.marker_recorded_event_attributes).marker_name == "core_local_activity":
            batches.add(marker.workflow_task_completed_event_id)
    counts["local-activity batches"] = len(batches)
    return counts


async def _extending(rig: Rig, turns: int) -> Figure:
    script = rig.model.script(*reading(turns))
    prompts: list[bytes] = []
    script.prompts = prompts
    await rig.play(script)
    share = await asyncio.to_thread(_share, prompts)
    measure = f"Prompt bytes that repeat the start of the request before, {turns} turns"
    return Figure(measure, f"{share:.1%}", "at least 90%", share >= 0.9)


def _share(prompts: list[bytes]) -> float:
    """A provider reads the tools and then the messages. Only whole ones count here."""
    shared = total = 0
    parts = (
        [body.get("tools"), *body["messages"]] for body in map(json.loads, [b'{"messages":[]}', *prompts])
    )
    for before, after in pairwise([json.dumps(part) for part in prompt] for prompt in parts):
        same = takewhile(lambda pair: pair[0] == pair[1], zip(before, after, strict=False))
        shared += sum(len(part) for part, _ in same)
        total += sum(map(len, after))
    return shared / total
