"""When a failed model call is tried again, and on which model."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from itertools import takewhile
from typing import NamedTuple

from .entries import ModelFailed

TRIES_A_MODEL = 3
_FIRST = timedelta(seconds=0.5)
_LONGEST = timedelta(seconds=60)


class NextTry(NamedTuple):
    """`model` is a position among the agent's model and its fallbacks."""

    delay: timedelta
    model: int


def model_in_turn(failures: Sequence[ModelFailed], models: int) -> int:
    return failures[-1].next_model % models if failures else 0


def next_try(
    failures: Sequence[ModelFailed],
    models: int,
    retry_after: timedelta | None,
    now: datetime,
    patience: timedelta | None,
) -> NextTry | None:
    """What follows one more transient failure, or None to give up.

    Each model has a few tries before the next has its turn, and none is asked before it said to be.
    """
    current = model_in_turn(failures, models)
    asked_of = [0, *(each.next_model % models for each in failures)]
    tries = sum(1 for _ in takewhile(lambda model: model == current, reversed(asked_of)))
    # The clock's microseconds spread out runs that failed together.
    jitter = 0.75 + now.microsecond % 1000 / 4000

    def wait_for(model: int) -> timedelta:
        own = [each for each, of in zip(failures, asked_of, strict=False) if of == model]
        count, asked = (
            len(own) + (model == current),
            [each.busy_until - now for each in own if each.busy_until],
        )
        backoff = (
            min(_FIRST * 2 ** min(count - 1, 10), _LONGEST) * jitter if count else timedelta(milliseconds=1)
        )
        return max(
            min(backoff, left or backoff), *asked, (retry_after if model == current else None) or timedelta(0)
        )

    left = None if patience is None else (failures[0].at if failures else now) + patience - now
    if left is not None and left <= timedelta(0):
        return None
    first = current + (tries >= TRIES_A_MODEL)
    options = [NextTry(wait_for(n % models), n % models) for n in range(first, first + models)]
    allowed = [option for option in options if left is None or option.delay <= left]
    return next((option for option in allowed if option.delay <= _LONGEST), min(allowed, default=None))
