"""When a failed model call is tried again, and on which model."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from .entries import Unanswered

TRIES_A_MODEL = 3
_FIRST_SECONDS = 0.5
_LONGEST_SECONDS = 60


def model_in_turn(failures: Sequence[Unanswered], models: int) -> int:
    """Each model has a few tries, then the next has its turn."""
    return len(_retried(failures)) // TRIES_A_MODEL % models


def next_try(
    failures: Sequence[Unanswered],
    models: int,
    retry_after: timedelta | None,
    now: datetime,
    patience: timedelta | None,
) -> timedelta | None:
    """How long to wait after one more transient failure, or None to give up."""
    count = len(earlier := _retried(failures))
    left = None if patience is None else (earlier[0].at if earlier else now) + patience - now
    # The clock's microseconds spread out runs that failed together.
    jitter = 0.75 + now.microsecond % 1000 / 4000
    backoff = timedelta(seconds=min(_FIRST_SECONDS * 2 ** min(count, 10), _LONGEST_SECONDS) * jitter)
    if left is not None and (left <= timedelta(0) or (retry_after and retry_after > left)):
        return None
    return max(backoff if left is None else min(backoff, left), retry_after or timedelta(0))


def _retried(failures: Sequence[Unanswered]) -> list[Unanswered]:
    return [failure for failure in failures if failure.retry_at]
