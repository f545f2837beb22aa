"""A step as a Temporal activity, and what becomes of a step that raises."""

import asyncio
import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar, cast

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from outlast.base.errors import RunNotFound, UnreadableRecord
from outlast.base.records import Record
from outlast.base.text import canonical, clip
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.steps import Finish, RunCall, Step, TurnResult, mark_of, to_payload
from outlast.store.errors import DamagedRecord, StepConflict, StoreKeyError, StoreUnavailable
from outlast.store.journal import StepKey, Transaction
from outlast.toolkit.logs import redacted_logs

from .agents import UnknownAgent
from .attempts import RESET, Attempt
from .errors import Fatal, Outage, Retry, StepError
from .inflight import StepInFlight
from .stalls import stall
from .worker import WorkerContext

S = TypeVar("S", bound=Step[Any])

# So many attempts may meet a worker that lacks the agent, or an unexpected error, before the run hears of it.
_TRIES = 3
_PASSING = (
    ApplicationError,
    RPCError,
    StoreKeyError,
    StoreUnavailable,
    UnreadableRecord,
    RunNotFound,
    StepConflict,
    DamagedRecord,
)
logger = logging.getLogger("outlast")


def as_activity(
    worker: WorkerContext, kind: type[S], work: Callable[[Attempt, S], Awaitable[Record]]
) -> Callable[..., Any]:
    """The Temporal activity for one kind of step. A local one gives None to leave it to a regular one."""

    @activity.defn(name=kind.activity)
    async def attempt(payload: Any) -> Any:
        info, step = activity.info(), kind.model_validate(payload)
        run_id, number = info.workflow_id or "", 0 if info.is_local else info.attempt
        reset = step.mark != mark_of(info.workflow_run_id or "")
        if reset and kind is not Finish:
            raise ApplicationError(RESET, type="reset", non_retryable=True)
        if step.only_on not in (None, worker.host):
            return None
        # A local step can commit in a workflow task that is then lost, and come again after a rollover.
        asked = canonical({key: payload[key] for key in payload.keys() - {"only_on"}} | {"mark": None})
        began, for_a_moment = time.monotonic(), info.is_local and kind is RunCall

        async def take(inflight: StepInFlight) -> Record:
            if step.store and step.store != mark_of(await worker.store.id()):
                raise RunNotFound(run_id)
            result = await _guarded(
                Attempt(worker, run_id, step.segment, number, asked, inflight, reset, step.name or ""),
                step,
                work,
            )
            await worker.notifier.announce(run_id, step.segment, result)
            return result

        worker.drain.watch(info.task_queue)
        try:
            async with contextlib.nullcontext() if info.is_local else worker.steps.heartbeats.sending(info):
                key = kind.activity + step.mark + asked
                done = await worker.steps.take(
                    run_id, step.segment, key, take, attempt=number, for_a_moment=for_a_moment
                )
            if done and for_a_moment:
                done = done.replace(held_ms=math.ceil((time.monotonic() - began) * 1000))
            return done and to_payload(done)
        except RunNotFound:
            message = (
                f'Run "{run_id}" has its record in another store than this worker\'s {worker.store}. '
                "Give every worker on a task queue the same OUTLAST_STORE."
            )
            raise ApplicationError(message, type="wrong_store") from None
        except (StepConflict, DamagedRecord) as error:
            raise ApplicationError(str(error), type="record", non_retryable=True) from None

    return attempt


async def _guarded(attempt: Attempt, step: S, work: Callable[[Attempt, S], Awaitable[Record]]) -> Record:
    """Only what is known to pass is retried without end. Anything else stalls the run or fails it."""
    try:
        return await work(attempt, step)
    except Outage as outage:
        if step.name is None or (isinstance(outage, UnknownAgent) and attempt.number < _TRIES):
            raise
        return await attempt.commit(partial(_record_stall, attempt, step, attempt.key(step.name), outage))
    except _PASSING:
        raise
    except BaseException as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        redactor = attempt.worker.redactor
        with redacted_logs(redactor):
            logger.exception('Step %s of run "%s" raised.', step.activity, attempt.run_id)
        failure = Error(
            kind="internal", message=clip(f"{step.activity} raised {redactor.describe(error)}", 4000)
        )
        raise (Retry(failure, benign=True) if attempt.number < _TRIES else Fatal(failure)) from None


def _record_stall(
    attempt: Attempt, step: Step[Any], key: StepKey, outage: Outage, tx: Transaction
) -> Record | StepError:
    if recorded := tx.recorded(key, step.returns):
        return cast(Record, recorded)
    if attempt.halted(tx.state):
        return outage
    if isinstance(stalled := stall(tx, attempt.worker.agents, outage), Fatal):
        return stalled
    return tx.record(key, stalled if step.returns is TurnResult else step.returns(stall=stalled))
