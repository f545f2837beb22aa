"""Checking the work when the model stops: the seals, the answer's type, then each check."""

import asyncio
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from temporalio.exceptions import ApplicationError

from outlast.base.errors import InvalidInput, ToolError
from outlast.base.records import Record
from outlast.base.text import describe, head_and_tail, scrub
from outlast.checks import Check, CheckContext
from outlast.core.context.messages import Reply
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Error, Verdict
from outlast.core.protocol.steps import CheckWork, TurnResult
from outlast.store.database import OUTAGES
from outlast.store.journal import StepKey, Transaction
from outlast.toolkit.logs import redacted_logs
from outlast.toolkit.threads import call_function

from .model.auxiliary import AuxiliaryCall, Stopped, ask_aside
from .runtime.attempts import Attempt
from .runtime.run import RunContext
from .seals import find_breach, hash_sealed

_MAX_REASON = 8 * 1024
_SLACK_SECONDS = 1


class _Said(Record):
    """A reviewer's reply, journalled so that it is not paid for again."""

    text: str
    failed: bool = False


@dataclass(frozen=True, slots=True)
class _Work:
    scope: RunContext
    task: str
    answer: e.Replied
    sealed: e.Prepared | None
    breach: str | None


async def check_work(attempt: Attempt, step: CheckWork) -> TurnResult:
    key = attempt.key(f"k{step.n}")

    def look(tx: Transaction) -> TurnResult | _Work:
        state = tx.state
        if recorded := tx.recorded(key, TurnResult):
            return recorded
        if attempt.halted(state) or state.steering or not state.segment.answer or state.segment.checked:
            return TurnResult()
        return _Work(
            RunContext.of(attempt.host, state),
            state.asked,
            state.segment.answer,
            state.prepared,
            state.breach,
        )

    work = await attempt.transact(look)
    if isinstance(work, TurnResult):
        return work
    try:
        checked = await _Checker(attempt, key, work).check()
    except Stopped:
        return TurnResult()

    def record(tx: Transaction) -> TurnResult:
        if isinstance(again := look(tx), TurnResult):
            # A breach stands whatever has happened to the answer meanwhile.
            if checked.breach and not tx.state.breach:
                tx.append(e.Breached(description=checked.breach))
            return again
        segment, failed = tx.state.segment, checked.verdict is not None and not checked.verdict.passed
        if checked.breach and not tx.state.breach:
            tx.append(e.Breached(description=checked.breach))
        retry = (
            failed and not checked.breach and segment.check_retries < work.scope.agent.guards.check_retries
        )
        entry = tx.append(checked.replace(sent_back=retry and not segment.out_of_turns))
        return tx.record(
            key, TurnResult(cause=None if entry.sent_back else "completed", tally=tx.state.totals)
        )

    return await attempt.commit(record)


class _Checker:
    def __init__(self, attempt: Attempt, key: StepKey, work: _Work) -> None:
        self._attempt, self._key, self._work = attempt, key, work
        self._asides = itertools.count()

    async def check(self) -> e.Checked:
        agent, results, output = self._work.scope.agent, {}, None
        if not (breach := self._work.breach or await self._breach()):
            try:
                output = agent.answer_type and agent.answer_type.read(self._work.answer.text)
            except Exception as error:
                reason = str(error) if isinstance(error, InvalidInput) else describe(error)
                reason = self._attempt.host.redactor.problem(reason)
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

    async def _breach(self) -> str | None:
        sealed, workspace = self._work.sealed, self._work.scope.workspace
        if sealed is None or not sealed.seals or workspace is None:
            return None
        return find_breach(sealed.contract, await call_function(hash_sealed, workspace, sealed.seals))

    async def _run_all(self, output: Any) -> dict[str, Verdict]:
        work, results = self._work, dict[str, Verdict]()
        judged = {"task": work.task, "text": work.answer.text, "output": output, "ask_model": self._ask_model}
        ctx = CheckContext(**vars(work.scope.tool_context()), **judged)
        for n, check in enumerate(work.scope.agent.all_checks, 1):
            verdict = await self._run(check, ctx)
            name = ctx.redactor.result(check.name)
            name = name if name not in results else f"{name} ({n})"
            reason = work.scope.host.redactor.error(scrub(verdict.reason))
            results[name] = Verdict(passed=verdict.passed, reason=head_and_tail(reason, _MAX_REASON))
        return results

    async def _run(self, check: Check, ctx: CheckContext) -> Verdict:
        with redacted_logs(ctx.redactor):
            task = asyncio.create_task(check.run(ctx))
        if not await self._attempt.flight.wait(task, check.seconds + _SLACK_SECONDS):
            # A model call in the check sees the stop by itself, and needs a moment to record its bill.
            await asyncio.wait([task], timeout=0.2)
            task.cancel()
            if self._attempt.flight.stopped.done():
                raise Stopped
            return Verdict(passed=False, reason=f"It timed out after {check.seconds:g} s.")
        try:
            return task.result()
        except (Stopped, _Again) as error:
            raise error.__cause__ or error from None
        except (ToolError, AssertionError) as error:
            return Verdict(passed=False, reason=str(error) or "An assertion failed.")
        except Exception as error:
            return Verdict(
                passed=False, reason=f"It could not run: {self._attempt.host.redactor.describe(error)}"
            )

    async def _ask_model(self, instructions: str, prompt: str) -> str:
        attempt, key = self._attempt, replace(self._key, step=f"{self._key.step}.{next(self._asides)}")

        def apply(tx: Transaction, reply: Reply | Error) -> _Said:
            said = (
                _Said(text=reply.text) if isinstance(reply, Reply) else _Said(text=reply.message, failed=True)
            )
            return tx.record(key, said)

        aside = AuxiliaryCall(
            step=key.step, purpose="review", instructions=instructions, prompt=prompt, apply=apply
        )
        try:
            said = await attempt.transact(lambda tx: tx.recorded(key, _Said))
            said = said or await ask_aside(attempt, self._work.scope.agent, aside)
        except (ApplicationError, *OUTAGES) as error:
            raise _Again from error
        if said.failed:
            raise ToolError(f"The reviewing call failed: {said.text}")
        return said.text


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
