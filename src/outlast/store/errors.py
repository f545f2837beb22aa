"""The errors that the store raises."""

import sqlalchemy as sa

from outlast.base.errors import OutlastError

StoreUnavailable = sa.exc.OperationalError


class DamagedRecord(OutlastError):
    def __init__(self, run_id: str) -> None:
        super().__init__(f'The record of run "{run_id}" was changed. `outlast verify` says where.')


class StepConflict(OutlastError):
    """The workflow and the record disagree, as when a step's key was used before with another input."""
