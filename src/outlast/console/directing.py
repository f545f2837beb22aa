"""The routes that start runs and signal them."""

import contextlib
import secrets
from typing import Literal

from fastapi import APIRouter

from outlast.base.errors import InvalidInput, RunExists, RunNotFound
from outlast.core.protocol.signal_methods import PLAIN_SIGNALS
from outlast.store import RunInfo

from .access import Refused
from .dependencies import Backend, TheRun, Who
from .models import Forking, Resuming, Saying, Sending, Sent, SentMessage, Signalling, Starting, Steering

router = APIRouter(tags=["directing"])


@router.post("/runs", status_code=201)
async def start(who: Who, temporal: Backend, body: Starting) -> Sent:
    """Start a run. A limited caller's run gets the caller's labels and context."""
    labels, context = who.new_labels(body.labels), who.context(body.context)
    budget = who.budget(body.agent, body.budget)
    await _check_id(who, temporal, body.id)
    runs = await temporal.needed(temporal.task_queue)
    run = await runs.start(
        body.agent, body.task, id=body.id, budget=budget, policy=body.policy, context=context, labels=labels
    )
    return Sent(run_id=run.id)


@router.post("/messages")
async def send(who: Who, temporal: Backend, body: Sending) -> SentMessage:
    """Start the run with this message, join it or resume it. A limited caller can only start one here."""
    labels, info = who.new_labels(body.labels), None
    if body.id is not None:
        _check_may_choose_id(who)
        with contextlib.suppress(RunNotFound):
            info = await temporal.store.info(body.id)
    run_id = f"run-{secrets.token_hex(6)}" if body.id is None else body.id
    return await _send(who, temporal, body, info, run_id=run_id, agent=body.agent, labels=labels)


@router.post("/runs/{run_id}/messages")
async def say(who: Who, temporal: Backend, info: TheRun, body: Saying) -> SentMessage:
    """Send the run a message. A waiting run hears it at once, and an ended one resumes."""
    return await _send(who, temporal, body, info, run_id=info.run_id, agent=info.agent, labels=info.labels)


async def _send(
    who: Who,
    temporal: Backend,
    body: Saying,
    info: RunInfo | None,
    *,
    run_id: str,
    agent: str,
    labels: dict[str, str],
) -> SentMessage:
    budget, context = who.budget(agent, body.budget), who.context(body.context)
    if info and info.root_id:
        raise InvalidInput(f'Run "{run_id}" is a sub-agent. Send to its root, "{info.root_id}".')
    if info and info.seq and (who.limited or who.grant.context is not None):
        # A token's context is for the runs that it starts, and must not replace another's.
        context = None
    runs = await temporal.needed(info.task_queue if info else temporal.task_queue)
    run = await runs.send(
        agent,
        body.text,
        id=run_id,
        message_id=body.message_id,
        by=who.name,
        attachments=body.attachments,
        budget=budget,
        policy=body.policy,
        context=context,
        labels=labels,
    )
    return SentMessage(run_id=run_id, message_id=run.message_id)


@router.post("/runs/{run_id}/fork", status_code=201)
async def fork(who: Who, temporal: Backend, info: TheRun, body: Forking | None = None) -> Sent:
    """Start a new run from the end of one of this run's turns."""
    body = body or Forking()
    labels, budget = who.new_labels(body.labels), who.budget(info.agent, body.budget)
    await _check_id(who, temporal, body.id)
    run = await (await temporal.needed()).fork(
        info.run_id, body.task, turn=body.turn, id=body.id, budget=budget, policy=body.policy, labels=labels
    )
    return Sent(run_id=run.id)


@router.post("/runs/{run_id}/resume")
async def resume(who: Who, temporal: Backend, info: TheRun, body: Resuming | None = None) -> Sent:
    """Go on with an ended run. It shows as ended, with the resume `queued`, until a worker takes it up."""
    body = body or Resuming()
    budget = who.budget(info.agent, body.budget)
    if any(each.signal == "resume" for each in await temporal.queued(info) or ()):
        raise Refused(409, "A resume is already queued for this run, so yours was not sent.")
    await (await temporal.needed()).resume(info.run_id, body.task, budget=budget, policy=body.policy)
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


def _check_may_choose_id(who: Who) -> None:
    """Tenants share one space of ids, so one who could choose an id could find or take another's."""
    if who.limited:
        raise Refused(403, 'You cannot choose the id of a run. Leave "id" out, and the answer names one.')


async def _check_id(who: Who, temporal: Backend, run_id: str | None) -> None:
    if run_id is not None:
        _check_may_choose_id(who)
        # This covers a run that never began, too.
        with contextlib.suppress(RunNotFound):
            await temporal.store.info(run_id)
            raise RunExists(run_id)
