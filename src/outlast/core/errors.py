"""The errors that Outlast raises on purpose."""


class OutlastError(Exception):
    """Something that the caller can put right. The message says what happened and what to do."""


class InvalidInput(OutlastError, ValueError):
    """An agent, task, budget, rule or decision that cannot be used."""


class RunExists(OutlastError):
    """The id belongs to another run."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f'Run "{run_id}" already exists. Choose another id, or resume it.')
        self.run_id = run_id


class RunNotFound(OutlastError, LookupError):
    """No run has this id."""

    def __init__(self, run_id: str) -> None:
        super().__init__(
            f'There is no run "{run_id}" in this store. `outlast runs` lists those that there are.'
        )
        self.run_id = run_id


class RunEnded(OutlastError):
    """The run has ended, so it takes no more signals."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f'Run "{run_id}" has already ended.')
        self.run_id = run_id


class ToolError(Exception):
    """Raised by a tool to give the model exactly this message as an error result."""
