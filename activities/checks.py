"""Checking the work when the model stops: the seals, the answer's type, then each check."""

import asyncio
import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from temporalio.exceptions import ApplicationError

from outlast.base.errors import InvalidInput, ToolError
from outlast.base.records import Record
from outlast.base.seals import find_breach, hash_sealed
from outlast.base.text import describe, head_and_tail, scrub
from outlast.checks import Check, CheckContext
from outlast.core.context.messages import Reply
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Error, Verdict
from outlast.core.protocol.steps import INTERRUPTED, Again, CheckWork, End, Interrupted, TurnResult
from outlast.hooks import Blocked, HookCall
from outlast.store.errors import StoreUnavailable
from outlast.store.journal import StepKey, Transaction
from outlast.toolkit.logs import redacted_logs
from outlast.toolkit.threads import call_function

from .model.auxiliary import AuxiliaryCall
from .model.billing import Models
from .model.call import ModelCall
from .runtime.attempts import Attempt
from .runtime.errors import Outage, Retry, StepError
from .runtime.resolving import resolve
from .runtime.run import RunContext

_MAX_REASON = 8 * 1024
_SLACK_SECONDS = 1


class _Stopped(Exception):
    """The run is stopping, so no verdict is given."""


class _Review(Record):
    """A reviewer's reply, journalled so that it is not paid for again."""

    text: str
    failed: bool = False


@dataclass(frozen=True, slots=True)
class _Work:
    run: RunContext
    task: str
    answer: e.Replied
    sealed: e.Prepared | None
    breach: str | None
    borrowed: bool


async def check_work(attempt: Attempt, step: CheckWork) -> TurnResult:
    key = attempt.key(step.name)

    def look(tx: Transaction) -> TurnResult | _Work:
        state = tx.state
        if recorded := tx.recorded(key, TurnResult):
            return recorded
        if attempt.halted(state) or state.steering or not state.segment.answer or state.segment.checked:
            return INTERRUPTED
        return _Work(
            attempt.run_context(state),
            state.asked,
            state.segment.answer,
            state.prepared,
            state.breach,
            borrowed=state.lineage is not None
            and (state.prepared or state.lineage).workspace == state.lineage.workspace,
        )

    work = await attempt.transact(look)
    if isinstance(work, TurnResult):
        return work
    try:
        checked = await _Checker(attempt, key, work).check()
    except _Stopped:
        return INTERRUPTED

    def record(tx: Transaction) -> TurnResult:
        again = look(tx)
        # A breach stands whatever has happened to the answer meanwhile.
        if checked.breach and not tx.state.breach:
            tx.append(e.Breached(description=checked.breach))
        if isinstance(again, TurnResult):
            return again
        # An attempt that was given up for lost may come back after a message has led to another answer.
        if again.answer.seq != work.answer.seq:
            return INTERRUPTED
        segment, failed = tx.state.segment, checked.verdict is not None and not checked.verdict.passed
        retry = failed and not checked.breach and segment.check_retries < work.run.agent.guards.check_retries
        entry = tx.append(checked.replace(sent_back=retry and not segment.out_of_turns))
        return tx.record(
            key, (Again() if entry.sent_back else End(cause="completed")).replace(tally=tx.state.totals)
        )

    return await attempt.commit(record)


class _Checker:
    def __init__(self, attempt: Attempt, key: StepKey, work: _Work) -> None:
        self._attempt, self._key, self._work = attempt, key, work
        self._reviews = itertools.count()

    async def check(self) -> e.Checked:
        run, agent, results, output = self._work.run, self._work.run.agent, {}, None
        if agent.all_checks:
            # Another worker may have made the model call, and this one must know the keys to hide them.
            with contextlib.suppress(Outage):
                await resolve(run)
        if agent.all_checks and self._work.run.workspace:
            await self._stop_background()
        if not (breach := self._work.breach or await self._breach()):
            try:
                output = agent.answer_type and await call_function(
                    agent.answer_type.read, self._work.answer.text
                )
            except Exception as error:
                reason = str(error) if isinstance(error, InvalidInput) else describe(error)
                reason = await run.hooks.shown(
                    run.tool_context(), HookCall(e.TYPE_CHECK, {}, 0), run.redactor.problem(reason)
                )
                results[e.TYPE_CHECK] = Verdict(passed=False, reason=reason)
            else:
                results = await self._run_all(output)
                breach = await self._breach()
        typed = agent.answer_type and output is not None
        return e.Checked(
            verdict=Verdict(passed=False, reason=breach) if breach else _overall(results),
            results=results,
            output=agent.answer_type.to_json(output) if agent.answer_type and typed else None,
            breach=breach,
        )

    async def _stop_background(self) -> None:
        """A job of this run, or of one above it that lent it the workspace, could change what is checked."""
        worker, run_id = self._attempt.worker, self._attempt.run_id
        await worker.sandboxes.stop_background(run_id, "so that the checks could run")
        while self._work.borrowed and (run_id := (await worker.store.info(run_id)).parent_id or ""):
            await worker.sandboxes.stop_background(run_id, "so that a sub-agent's checks could run")

    async def _breach(self) -> str | None:
        sealed, workspace = self._work.sealed, self._work.run.workspace
        if sealed is None or not sealed.seals or workspace is None:
            return None
        return find_breach(sealed.contract, await call_function(hash_sealed, workspace, sealed.seals))

    async def _run_all(self, output: Any) -> dict[str, Verdict]:
        work, results = self._work, dict[str, Verdict]()
        judged = {"task": work.task, "text": work.answer.text, "output": output}
        for n, check in enumerate(work.run.agent.all_checks, 1):
            ask_model = partial(self._ask_model, check.name)
            ctx = CheckContext(**vars(work.run.tool_context()), **judged, ask_model=ask_model)
            verdict = await self._run(check, ctx)
            name = ctx.redactor.result(check.name)
            name = name if name not in results else f"{name} ({n})"
            reason = ctx.redactor.error(scrub(verdict.reason))
            reason = await work.run.hooks.shown(ctx, HookCall(name, {}, 0), reason)
            results[name] = Verdict(passed=verdict.passed, reason=head_and_tail(reason, _MAX_REASON))
        return results

    async def _run(self, check: Check, ctx: CheckContext) -> Verdict:
        with redacted_logs(ctx.redactor):
            task = asyncio.create_task(check.run(ctx))
        if not await self._attempt.inflight.wait(task, check.seconds + _SLACK_SECONDS):
            # A model call in the check sees the stop by itself, and needs a moment to record its bill.
            await asyncio.wait([task], timeout=0.2)
            task.cancel()
            if self._attempt.inflight.stopped.done():
                raise _Stopped
            return Verdict(passed=False, reason=f"It timed out after {check.seconds:g} s.")
        try:
            return task.result()
        except (_Stopped, _Again) as error:
            raise error.__cause__ or error from None
        except (ToolError, AssertionError) as error:
            return Verdict(passed=False, reason=str(error) or "An assertion failed.")
        except Exception as error:
            return Verdict(passed=False, reason=f"It could not run: {ctx.redactor.describe(error)}")

    async def _ask_model(self, name: str, instructions: str, prompt: str) -> str:
        run = self._work.run
        try:
            prompt = await run.hooks.screen("on_result", run.tool_context(), prompt, HookCall(name, {}, 0))
        except Blocked as blocked:
            raise ToolError(f"The reviewer was not asked: {blocked.reason}") from None
        attempt, key = self._attempt, replace(self._key, step=f"{self._key.step}.{next(self._reviews)}")

        def apply(tx: Transaction, reply: Reply | Error) -> _Review:
            failed = isinstance(reply, Error)
            return tx.record(
                key, _Review(text=reply.message if isinstance(reply, Error) else reply.text, failed=failed)
            )

        def claim(tx: Transaction) -> ModelCall | _Review | StepError | Interrupted:
            if settled := tx.recorded(key, _Review) or (attempt.halted(tx.state) and INTERRUPTED):
                return settled
            models.release_lost(tx, key.step)
            return wanted.claim(tx, models)

        wanted = AuxiliaryCall(
            step=key.step, purpose="review", instructions=instructions, prompt=prompt, apply=apply
        )
        try:
            models = await Models.of(attempt)
            review = call = await attempt.transact(claim)
            if isinstance(call, ModelCall):
                reply = await call.make()
                review = await attempt.commit(
                    lambda tx: wanted.settle(tx, call, reply) if call.held(tx) else Retry.superseded()
                )
        except (ApplicationError, StoreUnavailable) as error:
            raise _Again from error
        if not isinstance(review, _Review):
            raise _Stopped
        if review.failed:
            raise ToolError(f"The reviewing call failed: {review.text}")
        return review.text


class _Again(Exception):
    """Carries a passing fault through a check, so that Temporal retries the step and no verdict is given."""


def _overall(results: Mapping[str, Verdict]) -> Verdict | None:
    if not results:
        return None
    failed = [
        f'Check "{name}" failed. {each.reason}'.strip() for name, each in results.items() if not each.passed
    ]
    passed = f"Passed: {'; '.join(results)}."
    return Verdict(passed=not failed, reason=head_and_tail("\n\n".join(failed) or passed, 3 * _MAX_REASON))
