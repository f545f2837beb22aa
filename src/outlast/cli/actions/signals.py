"""The work of the commands that decide and signal."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Unpack

from outlast.base.errors import InvalidInput, RunEnded, RunNotFound
from outlast.base.text import clip
from outlast.cli import actions
from outlast.cli.agents.saved_options import (
    AlreadyServed,
    PrivateQueue,
    is_stranded,
    tell_stranded,
    tell_to_resume,
)
from outlast.cli.exits import Exit
from outlast.cli.input_text import read_message
from outlast.cli.live.edits import read_edit, with_values
from outlast.cli.render.results import result_lines
from outlast.cli.terminal import Line, err, out
from outlast.client import Run, Runs
from outlast.core.log.entries import Ended
from outlast.core.protocol.inputs import RunInput, check_run_id
from outlast.core.protocol.requests import CHOICES, Choice, Request
from outlast.core.protocol.signal_methods import PLAIN_SIGNALS
from outlast.core.protocol.signals import DecisionDetails
from outlast.embedded import temporal_client
from outlast.store import RunInfo, Store

from .reports import is_open

_ENDING_SECONDS = 5
# Long enough for Temporal to give up on a step that the killed command had taken.
_STRANDED_SECONDS = 20
_EFFECTS = {"steer": "hears it before its next turn", **PLAIN_SIGNALS}


@contextlib.asynccontextmanager
async def connected(store: Store, task_queue: str | None = None) -> AsyncIterator[Runs]:
    async with temporal_client(keep=True) as client:
        yield Runs(client, store=store, task_queue=task_queue, via="cli")


async def warn_if_unpolled(runs: Runs, task_queue: str) -> None:
    if await runs.last_poll(task_queue) is None:
        unpolled = f'No worker polls task queue "{task_queue}".'
        err.line((f"{unpolled} The run waits until `outlast worker` serves it.", "yellow"))


async def decide(
    target: str,
    choice: Choice,
    edit: str | None = None,
    values: Sequence[str] = (),
    *,
    json: bool,
    **details: Unpack[DecisionDetails],
) -> Exit:
    """`edit` is JSON that replaces the call's arguments, and each of `values` changes one."""
    store = Store()
    request = await _find_request(store, target)
    if choice not in (choices := CHOICES[request.kind]):
        raise InvalidInput(
            f'{request.request_id} is a request of the kind "{request.kind}", '
            f"which takes {' or '.join(choices)}. "
            "`outlast inbox` gives the commands."
        )
    if edit is not None or values:
        start = (request.arguments or {}) if edit is None else read_edit(edit)
        details["arguments"] = with_values(start, values)
    async with connected(store) as runs:
        ack = await (await runs.get(request.run_id)).decide(request.request_id, choice, **details)
    refused = not (ack.accepted or ack.queued) and await is_open(store, request)
    what = f"{choice} {request.tool or request.kind} ({request.request_id}) in run {request.run_id}."
    if json:
        out.json({"request_id": request.request_id, "run_id": request.run_id, **ack.model_dump()})
    elif ack.accepted:
        out.line(("Accepted: ", "green"), f"{what} {ack.reason}" if ack.reason else what)
    elif ack.queued:
        out.line(("Queued: ", "yellow"), f"{what} {ack.reason}")
    else:
        err.line(("Not accepted: ", "red"), ack.reason or what, " The request is still open." * refused)
    tell_stranded([await store.info(request.run_id)])
    if refused:
        return Exit.ERROR
    return Exit.OK if ack.accepted or ack.queued else Exit.DECISION_LOST


async def signal_run(run_id: str, name: str, *, json: bool, **details: str | None) -> None:
    store = Store()
    if await _ending(store, run_id):
        raise RunEnded(run_id)
    async with connected(store) as runs:
        await getattr(await runs.get(run_id), name)(**details)
    sent: Line = [("Sent: ", "green"), f"run {run_id} {_EFFECTS[name]}."]
    out.report({"run_id": run_id, "signal": name}, sent, json=json)
    tell_stranded([await store.info(run_id)])


async def send(
    run_id: str,
    text: str,
    *,
    agent: str | None,
    message_id: str | None,
    task_queue: str | None,
    by: str,
    json: bool,
) -> None:
    check_run_id(run_id)
    store, info = Store(), None
    with contextlib.suppress(RunNotFound):
        info = await store.info(run_id)
    if task_queue is not None and not task_queue.strip():
        raise InvalidInput("The task queue's name is empty. Give one, or leave out --task-queue.")
    agent, text = _agent_for(run_id, info, agent), read_message(text)
    RunInput.parse({"agent": agent, "task": text, "message_id": message_id}, "The message")
    if info and (task_queue is None or info.state != "ended"):
        task_queue = info.task_queue
    async with connected(store, task_queue) as runs:
        await runs.send(agent, text, id=run_id, message_id=message_id, by=by)
        sent: Line = [("Sent: ", "green"), f"run {run_id} takes the message. `outlast watch` follows it."]
        out.report({"run_id": run_id, "task_queue": runs.task_queue}, sent, json=json)
        if (queue := PrivateQueue.of(info) if info else None) is None or queue.name != runs.task_queue:
            await warn_if_unpolled(runs, runs.task_queue)
        elif queue.unserved:
            tell_to_resume(run_id)


def _agent_for(run_id: str, info: RunInfo | None, agent: str | None) -> str:
    """The workflow would refuse these too, but the sender does not stay to hear it."""
    if info and info.root_id:
        raise InvalidInput(f'Run "{run_id}" is a sub-agent. Send to its root, "{info.root_id}".')
    if info and info.seq and agent not in (None, info.agent):
        raise InvalidInput(f'Run "{run_id}" belongs to agent "{info.agent}". Leave out --agent.')
    if name := agent or (info and info.agent):
        return name
    raise InvalidInput(f'There is no run "{run_id}" yet. Give --agent NAME to start it.')


async def cancel_run(run_id: str, *, by: str, reason: str | None, json: bool) -> None:
    store = Store()
    if (earlier := await _ending(store, run_id)) is None:
        async with connected(store) as runs:
            run = await runs.get(run_id)
            await run.cancel(by=by, reason=reason)
            info = await run.info()
            # Serving the queue for a sub-agent's sake would set its root going.
            if is_stranded(info) and not info.root_id:
                with contextlib.suppress(AlreadyServed):
                    await _end_stranded(store, run, PrivateQueue(info.task_queue))
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(run.result(), _ENDING_SECONDS)
    ended = await store.ending(run_id)
    if json:
        out.json({"run_id": run_id, "result": ended and ended.result})
    elif ended is None:
        out.line(
            ("Queued: ", "yellow"), f"no worker has ended run {run_id} yet. The next one to serve it will."
        )
    else:
        if earlier:
            out.line(f"Run {run_id} had already ended.")
        out.lines(result_lines(ended.result, ended.summary))
    tell_stranded([await store.info(run_id)])


async def _ending(store: Store, run_id: str) -> Ended | None:
    """None too for a run that only Temporal knows of yet."""
    with contextlib.suppress(RunNotFound):
        return await store.ending(run_id)
    return None


async def _end_stranded(store: Store, run: Run, queue: PrivateQueue) -> None:
    """Serve a killed command's run for as long as it takes to hear its cancel."""
    async with actions.run.serving_saved(store, queue) as runs:
        try:
            await asyncio.wait_for(run.result(), _STRANDED_SECONDS)
        except TimeoutError:
            await runs.client.get_workflow_handle(run.id).terminate(
                reason="It did not heed `outlast cancel`."
            )


async def _find_request(store: Store, target: str) -> Request:
    if found := await store.request(target):
        return found[0]
    try:
        info = await store.info(target)
    except RunNotFound:
        raise InvalidInput(
            f'There is no request or run "{target}" in this store. `outlast inbox` lists the open requests.'
        ) from None
    match await store.requests(target):
        case [request]:
            return request
        case []:
            state = "has ended" if info.state == "ended" else f"is {info.state}"
            raise InvalidInput(f'Run "{target}" {state}, and has no open request.')
        case several:
            names = clip(", ".join(f"{each.request_id} ({each.tool})" for each in several), 1000)
            raise InvalidInput(f'Run "{target}" has {len(several)} open requests. Name one: {names}.')
