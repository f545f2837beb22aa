"""What the people of a campaign write down, apart from the store."""

from dataclasses import dataclass, field


@dataclass
class Sent:
    """A signal. `taken` is None when an outage hid whether Temporal took it."""

    run_id: str
    token: str
    taken: bool | None = None


@dataclass
class Choice:
    """A decision, signed with `by`.

    `answer` is "accepted", "refused", or "open" if it was queued or an outage hid what became of a try.
    Anything else is the error that came instead of an answer.
    """

    request_id: str
    label: str
    choice: str
    by: str
    answer: str = "open"
    reason: str | None = None


@dataclass
class Notes:
    """Runs are named by id.

    Attributes:
        doomed: The runs that must fail, with words that the error must have.
        sheltered: The runs whose calls must each start once, and need no recovery.
        bystanders: The runs that die beside a deadly call, and must not be blamed.
        deaths: How often each run's deadly call has killed a worker.
        notifications: The bodies that the webhook has received.
    """

    started: list[str] = field(default_factory=list)
    resumed: set[str] = field(default_factory=set)
    results: dict = field(default_factory=dict)
    signals: list[Sent] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    doomed: dict[str, str] = field(default_factory=dict)
    sheltered: set[str] = field(default_factory=set)
    bystanders: set[str] = field(default_factory=set)
    deaths: dict[str, int] = field(default_factory=dict)
    notifications: list[dict] = field(default_factory=list)
    thaws: list[float] = field(default_factory=list)

    def notified(self, run_id, event):
        """How many notifications have come. One that is delivered again has the same id."""
        return len({n["id"] for n in self.notifications if (n["run_id"], n["event"]) == (run_id, event)})

    def all_notified(self, run_ids):
        return all(self.notified(each, "run.ended") > (each in self.resumed) for each in run_ids)
