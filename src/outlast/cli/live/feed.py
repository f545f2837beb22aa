"""A run's events, printed as they happen."""

from typing import TYPE_CHECKING

from outlast.cli.render.entries import Told, fault_of, tell, tell_call
from outlast.cli.render.figures import spend
from outlast.cli.terminal import Output
from outlast.core.log import entries as e
from outlast.core.log.spend import Spend

if TYPE_CHECKING:
    from outlast.client import Event

# Bookkeeping, or said better by what comes next: a refused call's result gives the reason.
_QUIET = (e.ModelCalled, e.CallJudged, e.Dispatched, e.Heard, e.Ended)


class Feed:
    """The model's words go to `text`, and everything else to `notes`."""

    def __init__(self, *, text: Output, notes: Output) -> None:
        self.text, self.notes = text, notes
        self._spend = Spend()

    def count(self, event: "Event") -> None:
        """Add to the spend so far, and show nothing."""
        if isinstance(event, e.Replied | e.ModelFailed):
            self._spend.bill(event)
        elif isinstance(event, e.Joined):
            self._spend.join(event)

    def show(self, event: "Event") -> None:
        self.count(event)
        if event.kind == "text":
            self.text.stream(event.text)
        elif event.kind == "text_reset":
            self.text.end_line()
            self._note(Told("void", "yellow", "The reply above does not count."))
        elif isinstance(event, e.Replied | e.ModelFailed):
            self.text.end_line()
            self._billed(event)
        elif isinstance(event, e.Prepared):
            if event.seals:
                self._note(tell(event))
        elif not isinstance(event, _QUIET):
            self._note(tell(event))

    def _billed(self, entry: e.Replied | e.ModelFailed) -> None:
        if entry.purpose not in e.SPOKEN:
            self._note(tell(entry))
            return
        if isinstance(entry, e.ModelFailed):
            if entry.retry_at:
                self._note(tell(entry))
            return
        if not entry.whole:
            self._note(Told("unusable", "yellow", f"The reply was {fault_of(entry)}."))
        if entry.first_call:
            so_far = spend(self._spend.usage.total, self._spend.cost_usd, complete=self._spend.complete)
            self._note(Told(f"turn {entry.turn}", "dim", "", f"{so_far} so far"))
            for call in entry.calls:
                self._note(tell_call(call))

    def _note(self, told: Told) -> None:
        self.notes.line(*told.line(self.notes.width))
