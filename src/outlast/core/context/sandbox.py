"""What the model has been led to expect of its run's sandbox, so that it can be told what is gone."""

from pydantic import Field

from outlast.base.records import Record


class SandboxState(Record):
    """A run's sandbox as a call left it.

    Attributes:
        session: Changes whenever another worker, or the same one anew, holds the sandbox.
        tmp: Changes whenever /tmp starts empty.
        jobs: The command of each background job whose end the model has not been told.
        last_job: The highest number that a job has had.
    """

    session: str = ""
    tmp: str = ""
    jobs: dict[int, str] = Field(default_factory=dict)
    last_job: int = 0
