"""One model call, from its claim to its bill. Every call that a run pays for goes through here."""

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from itertools import pairwise

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.errors import Outage, Retry, StepError
from outlast.activities.runtime.run import RunContext
from outlast.activities.runtime.screening import REMOVED
from outlast.activities.runtime.streaming import LiveReply
from outlast.base.errors import InvalidInput
from outlast.base.text import canonical, clip, scrub
from outlast.core.context.compaction import Squeeze
from outlast.core.context.messages import AssistantMessage, Call, Prompt, Reply, size_of
from outlast.core.log import entries as e
from outlast.core.log.retries import NextTry, next_try
from outlast.core.log.transcript import BYTES_A_TOKEN
from outlast.core.protocol.outcomes import Error
from outlast.core.replies.calls import read_arguments
from outlast.core.replies.calls_in_text import has_call_in_text
from outlast.core.replies.distinct import distinct
from outlast.core.spending.budget import NOTHING, Amount
from outlast.core.spending.usage import Usage
from outlast.hooks import Blocked
from outlast.middleware import ModelInvocation
from outlast.models.pacer import TICKET, Ticket
from outlast.models.protocol import Model, ModelError
from outlast.store.journal import Transaction

# How long a cancelled call has to close its connection. One that will not stop is left behind.
_CLOSING_SECONDS = 1.0


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelRequest:
    """A model call that a step wants to make. `growth` is how much longer the next prompt may be."""

    purpose: e.Purpose
    prompt: Prompt
    prompt_tokens: int
    growth: int = 0
    squeeze: Squeeze | None = None
    seconds: float | None = None


@dataclass(frozen=True, slots=True)
class ModelFailure:
    """Why a call gave no reply. `cause` is None when the run stopped it."""

    error: Error
    cause: ModelError | None = None


class ModelCall:
    """A call that an attempt has claimed."""

    def __init__(
        self,
        attempt: Attempt,
        run: RunContext,
        model: Model,
        request: ModelRequest,
        claim: e.ModelCalled,
        ticket: Ticket,
    ) -> None:
        self._ticket, self._redactor = ticket, run.redactor
        self.request, self._attempt, self._agent, self._model, self._claim = (
            request,
            attempt,
            run.agent,
            model,
            claim,
        )
        spoken = claim.purpose in e.SPOKEN
        self._screening = run if spoken and run.hooks.for_questions().has("on_output") else None
        self._blocked: str | None = None
        shown = spoken and not run.hooks.has("on_output")
        self._stream = LiveReply(attempt.worker.deltas, attempt.run_id, claim.seq, shown=shown)
        self._text, self._usage = "", Usage()
        self._cost: float | None = None

    async def make(self) -> Reply | ModelFailure:
        try:
            reply = await self._complete()
        finally:
            self._text = self._stream.close()
        self._usage, prices = self._stream.so_far, None
        if isinstance(reply, Reply):
            said = 0 if reply.usage else size_of([AssistantMessage(text=reply.text, calls=reply.calls)])
            estimate = Usage(input_tokens=self.request.prompt_tokens, output_tokens=said // BYTES_A_TOKEN)
            self._usage, prices = reply.usage or estimate, reply.prices
        # The reply is paid for, so it is kept. The next step meets the same error, and ends the run.
        with contextlib.suppress(Exception):
            prices = prices or self._model.prices(self._usage.input_tokens)
        self._cost = prices.cost(self._usage) if prices else None
        if self._screening:
            self._text = "" if self._screening.hooks.has("on_output") else self._text
            return await self._screened(self._screening, reply) if isinstance(reply, Reply) else reply
        return reply

    async def _screened(self, run: RunContext, reply: Reply) -> Reply:
        """The reply as the `on_output` hooks leave it. An echo would bring back what they took out."""
        try:
            text = await run.hooks.screen("on_output", run.tool_context(), reply.text)
            calls = tuple([await _screened_call(run, call) for call in reply.calls])
            if reply.refusal:
                refusal = await run.hooks.screen("on_output", run.tool_context(), reply.refusal)
                reply = reply.replace(refusal=refusal, echo=None)
        except Blocked as blocked:
            # A reply's `refusal` is shown as the model's words, so the reason goes only in the notice.
            self._blocked = blocked.reason
            return reply.replace(text="", calls=(), echo=None, stop="refusal", refusal=None)
        if (text, calls) == (reply.text, reply.calls):
            return reply
        return reply.replace(text=text if text.strip() or calls else REMOVED, calls=calls, echo=None)

    async def _complete(self) -> Reply | ModelFailure:
        attempt, timeout = self._attempt, self._agent.model_settings.timeout.total_seconds()
        seconds = min(self.request.seconds or timeout, timeout)
        TICKET.set(self._ticket)
        invocation = ModelInvocation(attempt.run_id, self._model, self.request.prompt, self._stream)
        task = asyncio.ensure_future(attempt.worker.call_model(invocation))
        try:
            if await self._finishes(task, seconds):
                if task.cancelled():
                    raise RuntimeError("CancelledError, though nothing had cancelled it")
                if not isinstance(reply := task.result(), Reply):
                    raise ModelError(
                        "bad_request",
                        f'Model "{self._claim.model}" returned {clip(repr(reply), 200)}, not a Reply.',
                    )
                return distinct(reply)
        except ModelError as error:
            return ModelFailure(
                Error(kind=error.kind, message=clip(self._redactor.text(scrub(str(error))), 4000)), error
            )
        except Exception as error:
            message = clip(f'Model "{self._claim.model}" raised {self._redactor.describe(error)}', 4000)
            return ModelFailure(Error(kind="model", message=message), ModelError("bad_request", message))
        if self._ticket.waiting_since is None:
            # The provider may bill for a request that it has received and not begun to answer.
            self._stream.begin()
        task.cancel()
        task.add_done_callback(lambda _: task.cancelled() or task.exception())
        await asyncio.wait([task], timeout=_CLOSING_SECONDS)
        if attempt.inflight.stopped.done():
            return ModelFailure(Error(kind="stopped", message="The run was stopped."))
        message = f'Model "{self._claim.model}" took more than {seconds:g} s.'
        if seconds == timeout:
            message += " If it needs longer, raise timeout in its settings."
        return ModelFailure(Error(kind="timeout", message=message), ModelError("connection", message))

    async def _finishes(self, task: asyncio.Future[Reply], seconds: float) -> bool:
        """Whether the call ends before the run stops or its time is up. Time in a queue does not count."""
        inflight, clock = self._attempt.inflight, self._ticket.clock
        end = clock() + seconds
        while not await inflight.wait(task, end - clock()):
            if inflight.stopped.done() or clock() >= end:
                return False
        return True

    def held(self, tx: Transaction) -> bool:
        """False once another attempt has taken the call over, or the run has ended."""
        holder = tx.state.segment.claims.get(self._claim.step)
        return holder is not None and holder.seq == self._claim.seq

    def has_call_in_text(self, reply: Reply) -> bool:
        tools, typed = {tool.name for tool in self.request.prompt.tools}, self._agent.answer_type
        return reply.stop != "refusal" and has_call_in_text(reply.text, tools, typed.fields if typed else ())

    def bill(
        self, tx: Transaction, reply: Reply, first_call: int | None = None, *, call_in_text: bool = False
    ) -> None:
        entry = e.Replied(
            **vars(reply),
            step=self._claim.step,
            purpose=self._claim.purpose,
            model=self._claim.model,
            cost_usd=self._cost if reply.usage else None,
            charged=Amount(tokens=self._usage.total, usd=self._cost or 0),
            first_call=first_call,
            call_in_text=call_in_text,
        )
        self._record(tx, entry)
        if self._blocked is not None:
            tx.append(e.blocked(self._blocked))

    def bill_failure(self, tx: Transaction, failure: ModelFailure) -> StepError | None:
        """Record the failure, and say whether to try again."""
        cut, claim, retry = self._stream.begun, self._claim, None
        retry_after = failure.cause.retry_after if failure.cause else None
        outage = None
        if failure.cause and claim.purpose != "forced_answer":
            retry, outage = self._plan_retry(tx, failure.error, failure.cause)
        entry = e.ModelFailed(
            step=claim.step,
            purpose=claim.purpose,
            model=claim.model,
            error=failure.error,
            cut=cut,
            text=self._text,
            call_in_text=has_call_in_text(self._text),
            usage=self._usage,
            cost_usd=self._cost if cut else 0,
            charged=claim.draw.reserved if cut and claim.draw else NOTHING,
            window=failure.cause and failure.cause.window,
            retry_at=tx.now + retry.delay if retry else None,
            next_model=retry.model if retry else 0,
            busy_until=tx.now + retry_after if retry_after else None,
        )
        self._record(tx, entry)
        return outage or (Retry(failure.error, retry.delay) if retry else None)

    def _plan_retry(
        self, tx: Transaction, error: Error, cause: ModelError
    ) -> tuple[NextTry | None, Outage | None]:
        """A passing fault is retried for `retry_for`. Then, or for a bad key, bill or name, it stalls."""
        segment = tx.state.segment
        if not cause.transient:
            return None, Outage(error) if cause.kind in ("auth", "billing", "not_found") else None
        plan = partial(next_try, segment.failures, len(self._agent.models), cause.retry_after, tx.now)
        if retry := plan(self._agent.model_settings.retry_for + self._queued(segment.failures)):
            return retry, None
        passing, retry = bool(cause.retry_after or segment.started.deadline_at or segment.stall), plan(None)
        return retry, Outage(error, retry.delay if retry else None, passing=passing)

    def _queued(self, failures: list[e.ModelFailed]) -> timedelta:
        """How long the retries have waited for their turns, from when each was due until it was made."""
        if not failures:
            return timedelta(0)
        # A try that was turned away took no time, so its entry is as old as its claim.
        made = [
            (a.retry_at, b.at) for a, b in pairwise(failures) if b.error.kind in ("rate_limit", "overloaded")
        ]
        made.append((failures[-1].retry_at, self._claim.at))
        waits = (at - due for due, at in made if due and at > due)
        return sum(waits, timedelta(seconds=self._ticket.waited))

    def _record(self, tx: Transaction, entry: e.Replied | e.ModelFailed) -> None:
        if self._stream.stored:
            tx.drop_deltas()
        tx.append(entry)


async def _screened_call(run: RunContext, call: Call) -> Call:
    """A question or a plan is said to a person, so it is output too."""
    tool = run.agent.toolbox.get(call.name)
    try:
        arguments = read_arguments(call.arguments) if tool and tool.request else {}
    except InvalidInput:
        return call
    screened = {
        name: await run.hooks.for_questions().screen("on_output", run.tool_context(), value)
        if isinstance(value, str)
        else value
        for name, value in arguments.items()
    }
    return call if screened == arguments else call.replace(arguments=canonical(screened))
