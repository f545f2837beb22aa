"""A run's events, printed as they happen."""

from typing import TYPE_CHECKING

from outlast.base.text import clip
from outlast.cli.render.entries import entry_line
from outlast.cli.terminal import Output
from outlast.core.log import entries as e
from outlast.core.log.spend import Spend
from outlast.presentation import Display, describe_entry, display, fault_of, spend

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
        elif event.kind == "output":
            self.notes.lines([(f"  {line}", "dim")] for line in event.text.splitlines())
        elif event.kind == "text_reset":
            self.text.end_line()
            self._note(display("void", "warn", "The reply above does not count."))
        elif isinstance(event, e.Replied | e.ModelFailed):
            self.text.end_line()
            self._billed(event)
        elif isinstance(event, e.Instructed):
            if event.text:
                self._note(describe_entry(event).replace(text=""))
        elif isinstance(event, e.Checkpoint):
            if not (shown := describe_entry(event)).minor:
                self._note(shown)
        elif isinstance(event, e.Noticed) and event.guard == "open_calls":
            pass
        elif not isinstance(event, _QUIET) and (not isinstance(event, e.Prepared) or event.seals):
            self._note(describe_entry(event))

    def _billed(self, entry: e.Replied | e.ModelFailed) -> None:
        if entry.purpose not in e.SPOKEN or (isinstance(entry, e.ModelFailed) and entry.retry_at):
            self._note(describe_entry(entry))
        elif isinstance(entry, e.Replied):
            if fault := fault_of(entry):
                self._note(display("unusable", "warn", f"The reply was {fault}."))
            if entry.first_call:
                so_far = spend(self._spend.usage.total, self._spend.cost_usd, complete=self._spend.complete)
                self._note(display(f"turn {entry.turn}", "plain", text=f"{so_far} so far", minor=True))
                for call in entry.calls:
                    self._note(display("call", "info", clip(call.name, 80), code=call.arguments))

    def _note(self, shown: Display) -> None:
        self.notes.line(*entry_line(shown, self.notes.width))
