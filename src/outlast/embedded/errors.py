"""The one way in which reaching Temporal fails."""

from outlast.base.errors import OutlastError


class TemporalUnavailable(OutlastError):
    """A Temporal server could not be found, started or reached."""
