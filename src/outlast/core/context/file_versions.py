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
        used: What this call has found and left.
    """

    read: Mapping[str, str] = field(default_factory=dict)
    shown: Mapping[str, str] = field(default_factory=dict)
    used: dict[str, FileUse] = field(default_factory=dict)


def follow(versions: dict[str, str], used: Mapping[str, FileUse]) -> None:
    """The run's own change to a version that was seen leaves it seen."""
    versions.update({path: use.after for path, use in used.items() if versions.get(path) == use.before})
