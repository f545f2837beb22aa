"""The errors that the store raises."""

import sqlalchemy as sa

from outlast.base.errors import OutlastError


class StoreError(OutlastError, sa.exc.DBAPIError):
    """The database refused a read or a write. `orig` is the driver's own error."""

    @property
    def reason(self) -> str:
        # PostgreSQL's full text quotes the statement and its values.
        return getattr(getattr(self.orig, "diag", None), "message_primary", None) or str(self.orig)

    def __str__(self) -> str:
        return f"Cannot use the store: {self.reason}. Check OUTLAST_STORE and OUTLAST_HOME."


class StoreUnavailable(StoreError, sa.exc.OperationalError):
    """The database is down, out of reach, full or busy. The same call may work later."""


class StoreKeyError(OutlastError):
    """The store is encrypted, and this process has no key that opens it."""

    def __init__(self, *, given: bool) -> None:
        problem = "the key is wrong or has been retired" if given else "no key was given"
        super().__init__(f"The store is encrypted, and {problem}. Set OUTLAST_STORE_KEY to its current key.")


class DamagedRecord(OutlastError):
    def __init__(self, run_id: str) -> None:
        super().__init__(f'The record of run "{run_id}" was changed. `outlast verify` says where.')


class StepConflict(OutlastError):
    """The workflow and the record disagree, as when a step's key was used before with another input."""
