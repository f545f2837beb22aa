"""The queues in which a worker's calls wait for a provider that limits their rate."""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Hashable
from contextvars import ContextVar
from dataclasses import dataclass, field

from outlast.core.context.messages import Prompt, Reply

from .hosted import HostedModel
from .pace import Pace
from .protocol import Model, ModelError, Stream

# The call at the head of a queue looks this often for a pace that has changed.
_LOOK_SECONDS = 0.25
logger = logging.getLogger("outlast")


@dataclass(slots=True)
class _Queue:
    """It holds on to its model, so that no other model is given the same `id` and with it this queue."""

    model: Model
    pace: Pace = field(default_factory=Pace)
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def wait(self) -> float:
        """First come, first served. Returns the time at which the call may leave."""
        async with self.lock:
            while delay := self.pace.delay(time.monotonic()):  # noqa: ASYNC110
                await asyncio.sleep(min(delay, _LOOK_SECONDS))
            self.pace.send(now := time.monotonic())
            return now


@dataclass(slots=True)
class Ticket:
    """One call's dealings with the queues. `admitted` holds the turns that it has waited for in advance."""

    admitted: dict[Hashable, float] = field(default_factory=dict)
    waiting_since: float | None = None
    waited: float = 0

    def clock(self) -> float:
        """Seconds on a clock that stands still while the call waits."""
        return (self.waiting_since or time.monotonic()) - self.waited


TICKET: ContextVar[Ticket] = ContextVar("ticket")
"""It passes round middleware, which may change any part of a call."""


class Pacer:
    """One queue for each address, key and model. A `Model` of your own has one for each instance."""

    def __init__(self) -> None:
        self._queues: OrderedDict[Hashable, _Queue] = OrderedDict()
        self._limited = False

    def paces(self, model: Model) -> bool:
        queue = self._queues.get(_account(model)) if self._limited else None
        return bool(queue and queue.pace.rate)

    async def admit(self, model: Model, ticket: Ticket) -> None:
        """Wait for a turn now, so that `complete` need not."""
        account = _account(model)
        ticket.admitted[account] = await self._queue(account, model).wait()

    async def complete(self, model: Model, prompt: Prompt, stream: Stream) -> Reply:
        """Make the call in its turn, and learn from a refusal."""
        account, ticket = _account(model), TICKET.get(Ticket())
        queue = self._queue(account, model)
        if (sent := ticket.admitted.pop(account, None)) is None:
            ticket.waiting_since = since = time.monotonic()
            sent = await queue.wait()
            ticket.waiting_since, ticket.waited = None, ticket.waited + sent - since
        try:
            return await model.complete(prompt, stream)
        except ModelError as error:
            if error.kind == "rate_limit" and error.transient:
                self._limited = True
                was, asked = queue.pace.rate, error.retry_after
                queue.pace.refused(sent, time.monotonic(), asked.total_seconds() if asked else None)
                if queue.pace.rate and not was:
                    logger.info('Model "%s" is at its rate limit, so calls wait their turn.', model.name)
            raise

    def _queue(self, account: Hashable, model: Model) -> _Queue:
        """Queues that have fallen out of use are dropped."""
        queue = self._queues.setdefault(account, _Queue(model))
        self._queues.move_to_end(account)
        while (oldest := next(iter(self._queues.values()))) is not queue:
            if oldest.lock.locked() or not oldest.pace.idle(time.monotonic()):
                break
            self._queues.popitem(last=False)
        return queue


def _account(model: Model) -> Hashable:
    return model.account if isinstance(model, HostedModel) else id(model)
