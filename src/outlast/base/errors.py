"""The errors that Outlast raises on purpose."""

from datetime import timedelta

from .durations import read_duration


class OutlastError(Exception):
    """Something that the caller can put right. The message says what happened and what to do."""


class InvalidInput(OutlastError, ValueError):
    """An agent, task, budget, rule or decision that cannot be used."""


class _AboutRun(OutlastError):
    _message: str

    def __init__(self, run_id: str) -> None:
        super().__init__(self._message.format(run_id))
        self.run_id = run_id


class RunExists(_AboutRun):
    """The id belongs to another run."""

    _message = 'Run "{}" already exists. Choose another id, or resume it.'


class RunNotFound(_AboutRun, LookupError):
    """No run has this id."""

    _message = 'There is no run "{}" in this store. `outlast runs` lists those that there are.'


class RunEnded(_AboutRun):
    """The run has ended, so it takes no more signals."""

    _message = 'Run "{}" has already ended.'


class RunLive(_AboutRun):
    """The run has not ended."""

    _message = 'Run "{}" has not ended. Steer it, or cancel it first.'


class Unconfirmed(OutlastError):
    """A request about `run_id` was sent and not answered. Every other error means that nothing happened."""

    def __init__(self, run_id: str, cause: Exception, message_id: str | None = None) -> None:
        again = f'Send it again with message_id "{message_id}"' if message_id else "Check that run first"
        super().__init__(
            f'The request for run "{run_id}" may have taken effect, but was not confirmed ({cause}). '
            f"{again}, so that nothing is done twice."
        )
        self.run_id, self.message_id = run_id, message_id


class UnreadableRecord(OutlastError):
    """The store holds a value that this release has no meaning for."""

    def __init__(self, detail: str) -> None:
        super().__init__(
            f"This release of Outlast cannot read the record ({detail}). Upgrade if a later one wrote it. "
            "`outlast verify` says whether it was changed."
        )


class ToolError(Exception):
    """Raised by a tool to give the model exactly this message as an error result."""


class InDoubt(ToolError):
    """Raised by a tool that cannot tell whether it took effect. It leads to a `recovery` request."""


class Unreachable(ToolError):
    """Raised by a toolset's tool whose server is down, before the call was sent. It stalls the run."""


class NotReady(Exception):
    """Raised by a read-only or idempotent tool whose job is not done. It is called again after `retry_in`."""

    def __init__(self, retry_in: timedelta | float | str, reason: str = "") -> None:
        super().__init__(reason)
        read = timedelta(seconds=retry_in) if isinstance(retry_in, int | float) else read_duration(retry_in)
        if not isinstance(read, timedelta):
            raise InvalidInput('NotReady takes a timedelta, seconds, or text such as "1h30m".')
        self.retry_in = read
