"""Every exit code."""

from collections.abc import Coroutine
from enum import IntEnum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from outlast.core.protocol.outcomes import RunResult


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    USAGE = 2
    CHECK_FAILED = 3
    SEAL_BREACH = 4
    REFUSED = 5
    BUDGET_EXHAUSTED = 6
    STUCK = 7
    CANCELLED = 8
    FAILED = 9
    DECISION_LOST = 10
    VERIFY_FAILED = 11
    REGRESSED = 12
    NOT_JUDGED = 13
    INTERRUPTED = 130

    @classmethod
    def of(cls, result: "RunResult") -> "Exit":
        outcome = result.outcome
        if result.ok:
            return cls.OK
        if outcome.kind != "done":
            return cls[outcome.kind.upper()]
        if outcome.seal_breach:
            return cls.SEAL_BREACH
        return cls.REFUSED if result.stats.stop_cause == "refused" else cls.CHECK_FAILED


# What a command returns. None stands for `Exit.OK`.
Work = Coroutine[Any, Any, Exit | None]
