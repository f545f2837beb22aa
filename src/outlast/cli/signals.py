"""The work of the commands that decide and signal."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any, Literal

from outlast.client import Runs
from outlast.core.errors import InvalidInput, RunEnded, RunNotFound
from outlast.core.requests import CHOICES, Choice, Request
from outlast.core.text import clip
from outlast.embedded import temporal_client
from outlast.store import Store

from .edits import read_edit, with_values
from .exits import Exit
from .render.results import result_lines
from .reports import is_open
from .terminal import err, out

_ENDING_SECONDS = 5
_EFFECTS = {
    "steer": "hears it before its next turn",
    "pause": "holds once its current step is done",
    "unpause": "goes on",
}


@contextlib.asynccontextmanager
async def connected(store: Store) -> AsyncIterator[Runs]:
    async with temporal_client(keep=True) as client:
        yield Runs(client, store=store, via="cli")


async def decide(
    target: str,
    choice: Choice,
    *,
    json: bool,
    arguments: str | None = None,
    values: Sequence[str] = (),
    **details: Any,
) -> Exit:
    store = Store()
    request = await _find_request(store, target)
    if choice not in (choices := CHOICES[request.kind]):
        raise InvalidInput(
            f'{request.request_id} is a request of the kind "{request.kind}", '
            f"which takes {' or '.join(choices)}. "
            "`outlast inbox` gives the commands."
        )
    if arguments is not None or values:
        start = (request.arguments or {}) if arguments is None else read_edit(arguments)
        details["arguments"] = with_values(start, values)
    async with connected(store) as runs:
        ack = await (await runs.get(request.run_id)).decide(request.request_id, choice, **details)
    refused = not (ack.accepted or ack.queued) and await is_open(store, request)
    what = f"{choice} {request.tool or request.kind} ({request.request_id}) in run {request.run_id}."
    if json:
        out.json({"request_id": request.request_id, "run_id": request.run_id, **ack.model_dump()})
    elif ack.accepted:
        out.line(("Accepted: ", "green"), what)
    elif ack.queued:
        out.line(("Queued: ", "yellow"), f"{what} {ack.reason}")
    else:
        err.line(("Not accepted: ", "red"), ack.reason or what, " The request is still open." * refused)
    if refused:
        return Exit.ERROR
    return Exit.OK if ack.accepted or ack.queued else Exit.DECISION_LOST


async def signal_run(
    run_id: str, name: Literal["steer", "pause", "unpause"], *, json: bool, **details: Any
) -> None:
    store = Store()
    with contextlib.suppress(RunNotFound):
        if await store.ending(run_id):
            raise RunEnded(run_id)
    async with connected(store) as runs:
        await getattr(await runs.get(run_id), name)(**details)
    if json:
        out.json({"run_id": run_id, "signal": name})
    else:
        out.line(("Sent: ", "green"), f"run {run_id} {_EFFECTS[name]}.")


async def cancel_run(run_id: str, *, by: str, reason: str | None, json: bool) -> None:
    store = Store()
    earlier = None
    with contextlib.suppress(RunNotFound):
        earlier = await store.ending(run_id)
    if earlier is None:
        async with connected(store) as runs:
            run = await runs.get(run_id)
            await run.cancel(by=by, reason=reason)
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
