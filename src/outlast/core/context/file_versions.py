"""Which version of each file has been seen, so that no write erases what nobody has looked at."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from outlast.base.records import Record


class FileUse(Record):
    """The digest of a file as a call found it, and as it left it.

    `whole` says that the model now knows the content, as it does after a read but not after an edit.
    """

    before: str
    after: str
    whole: bool


@dataclass(frozen=True, slots=True)
class FileVersions:
    """Digests by path, for one call.

    Attributes:
        read: What the model last saw.
        shown: What the diff that a person approved was made from.
        followed: The same, after the run's own changes since.
        used: What this call has found and left.
    """

    read: Mapping[str, str] = field(default_factory=dict)
    shown: Mapping[str, str] = field(default_factory=dict)
    followed: Mapping[str, str] = field(default_factory=dict)
    used: dict[str, FileUse] = field(default_factory=dict)


def follow(versions: dict[str, str], used: Mapping[str, FileUse]) -> None:
    """The run's own change to a version that was seen leaves it seen."""
    versions.update({path: use.after for path, use in used.items() if versions.get(path) == use.before})


@dataclass(slots=True)
class SeenFiles:
    """The digest of each file as the model last saw it. It sees what it has read once the round is over."""

    known: dict[str, str] = field(default_factory=dict)
    _reading: dict[str, str] = field(default_factory=dict)

    def note(self, used: Mapping[str, FileUse]) -> None:
        follow(self.known, used)
        follow(self._reading, used)
        for path, use in used.items():
            if use.whole:
                (self._reading if use.before == use.after else self.known)[path] = use.after

    def close_round(self) -> None:
        self.known.update(self._reading)
        self._reading.clear()
