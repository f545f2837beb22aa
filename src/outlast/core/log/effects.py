"""The side effects that a run has had, so that none is repeated unawares."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

_MOST_PASSED_ON = 500


@dataclass(slots=True)
class Effects:
    """Each is known by its call's key.

    Attributes:
        heard_at: When a person last said something. They may have asked for an earlier effect again.
        unseen: Those of a fork's source or a sub-agent's parent. The model never saw them, so no message
            can have been about them.
    """

    heard_at: datetime = field(default_factory=lambda: datetime.min.replace(tzinfo=UTC))
    unseen: dict[str, datetime] = field(default_factory=dict)
    _own: dict[str, tuple[int, datetime]] = field(default_factory=dict)

    def add(self, key: str, turn: int, at: datetime) -> None:
        self._own.pop(key, None)
        self._own[key] = (turn, at)
        self.unseen.pop(key, None)

    def done_at(self, key: str) -> datetime | None:
        """When the same call succeeded, unless a person has spoken since."""
        _, at = self._own.get(key, (0, self.heard_at))
        return at if at > self.heard_at else self.unseen.get(key)

    def latest(self) -> dict[str, datetime]:
        recent = {key: at for key, (_, at) in self._own.items() if at > self.heard_at}
        return dict([*(self.unseen | recent).items()][-_MOST_PASSED_ON:])

    def after(self, turn: int) -> dict[str, datetime]:
        return self.unseen | {key: at for key, (its_turn, at) in self._own.items() if its_turn > turn}
