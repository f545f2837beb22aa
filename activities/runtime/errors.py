"""The ways in which a step gives no result.

A transaction returns one of these instead of raising it, so that what it has recorded is committed first.
"""

from datetime import timedelta

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from outlast.core.protocol.outcomes import Error


class StepError(ApplicationError):
    def __init__(
        self, error: Error, delay: timedelta | None = None, *, final: bool = False, benign: bool = False
    ) -> None:
        category = ApplicationErrorCategory.BENIGN if benign else ApplicationErrorCategory.UNSPECIFIED
        super().__init__(
            error.message, type=error.kind, next_retry_delay=delay, non_retryable=final, category=category
        )
        self.error = error


class Retry(StepError):
    """Temporal is to try the step again."""

    @classmethod
    def superseded(cls) -> "Retry":
        return cls(
            Error(kind="superseded", message="Another attempt took this step over."), timedelta(seconds=0.2)
        )


class Fatal(StepError):
    """The run fails with this error."""

    def __init__(self, error: Error) -> None:
        super().__init__(error, final=True, benign=True)


class Outage(StepError):
    """Something outside the run is broken, so the run stalls.

    A segment with no reply yet may be set up wrongly, so it fails instead, unless the outage is `passing`.
    """

    def __init__(self, error: Error, delay: timedelta | None = None, *, passing: bool = False) -> None:
        super().__init__(error, delay)
        self.passing = passing
