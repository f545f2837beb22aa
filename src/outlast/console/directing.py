"""The routes that start runs and signal them."""

import contextlib
from collections.abc import AsyncIterator
from typing import Literal

from fastapi import APIRouter

from outlast.base.errors import RunExists, RunNotFound
from outlast.core.protocol.signal_methods import PLAIN_SIGNALS

from .dependencies import Backend, TheRun, Who, visible
from .models import Forking, Resuming, Sent, Signalling, Starting, Steering

router = APIRouter(tags=["directing"])


@router.post("/runs", status_code=201)
async def start(who: Who, temporal: Backend, body: Starting) -> Sent:
    """Start a run. A limited caller's run gets the caller's labels and context."""
    labels, context = who.narrow(body.labels), who.context(body.context)
    async with _new_id(who, temporal, body.id):
        runs = await temporal.needed(temporal.task_queue)
        budget, policy = body.budget, body.policy
        run = await runs.start(
            body.agent, body.task, id=body.id, budget=budget, policy=policy, context=context, labels=labels
        )
    return Sent(run_id=run.id)


@router.post("/runs/{run_id}/fork", status_code=201)
async def fork(who: Who, temporal: Backend, info: TheRun, body: Forking | None = None) -> Sent:
    """Start a new run from the end of one of this run's turns."""
    body = body or Forking()
    labels = who.narrow(body.labels)
    async with _new_id(who, temporal, body.id):
        runs = await temporal.needed()
        budget, policy = body.budget, body.policy
        run = await runs.fork(
            info.run_id, body.task, turn=body.turn, id=body.id, budget=budget, policy=policy, labels=labels
        )
    return Sent(run_id=run.id)


@router.post("/runs/{run_id}/resume")
async def resume(temporal: Backend, info: TheRun, body: Resuming | None = None) -> Sent:
    """Go on with an ended run. It shows as ended until a worker takes it up."""
    body = body or Resuming()
    await (await temporal.needed()).resume(info.run_id, body.task, budget=body.budget, policy=body.policy)
    return Sent(run_id=info.run_id)


@router.post("/runs/{run_id}/steer")
async def steer(who: Who, temporal: Backend, info: TheRun, body: Steering) -> Sent:
    """Say something to the model before its next turn."""
    await (await (await temporal.needed()).get(info.run_id)).steer(body.text, by=who.name)
    return Sent(run_id=info.run_id)


@router.post("/runs/{run_id}/{signal}")
async def send_signal(
    who: Who,
    temporal: Backend,
    info: TheRun,
    signal: Literal[*PLAIN_SIGNALS],  # type: ignore[valid-type]
    body: Signalling | None = None,
) -> Sent:
    """Send a run a signal that carries only a reason, such as pause or cancel."""
    run = await (await temporal.needed()).get(info.run_id)
    await getattr(run, signal)(by=who.name, reason=body.reason if body else None)
    return Sent(run_id=info.run_id)


@contextlib.asynccontextmanager
async def _new_id(who: Who, temporal: Backend, run_id: str | None) -> AsyncIterator[None]:
    """Keep a caller off another tenant's id, even one whose run never began, and tell nothing of that run."""
    try:
        if run_id is not None:
            with contextlib.suppress(RunNotFound):
                await temporal.store.info(run_id)
                raise RunExists(run_id)
        yield
    except RunExists as error:
        if who.grant.labels:
            await visible(who, temporal, error.run_id)
        raise
