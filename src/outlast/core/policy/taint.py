"""What a run has read, which decides whether it may send anything out."""

from outlast.base.records import Record


class Taint(Record):
    """What a run has read. The flags only rise."""

    private: bool = False
    untrusted: bool = False

    def __or__(self, other: "Taint") -> "Taint":
        return Taint(private=self.private or other.private, untrusted=self.untrusted or other.untrusted)

    @property
    def armed(self) -> bool:
        return self.private and self.untrusted
