"""Telling people that a run needs them, or has ended."""

from datetime import datetime
from typing import Literal

from outlast.base.records import Record

from .outcomes import Summary
from .requests import RequestKind

NOTIFY_WORKFLOW = "OutlastNotify"
NOTIFY_ACTIVITY = "outlast.notify"


Event = Literal["request.opened", "request.expiring", "run.stalled", "run.ended"]


class Notice(Record):
    """What the notifying workflow knows. The rest is read from the store when it is sent."""

    event: Event
    run_id: str
    segment: int = 0
    request_id: str | None = None
    remind_at: datetime | None = None
    why: str | None = None


class Notification(Record):
    """The JSON body. It has no task, arguments or answer: the link leads to those who may see them."""

    id: str
    event: Event
    run_id: str
    root_id: str
    agent: str
    labels: dict[str, str]
    link: str
    request_id: str | None = None
    kind: RequestKind | None = None
    tool: str | None = None
    expires_at: datetime | None = None
    summary: Summary | None = None
    why: str | None = None

    def sentence(self) -> str:
        if self.why:
            return f"{self.agent} has stalled, and keeps trying. {self.why}"
        if summary := self.summary:
            cost = "" if summary.cost_usd is None else f", ${summary.cost_usd:.2f}"
            how = "not ok" if summary.outcome == "done" and not summary.ok else summary.stop_cause
            return f"{self.agent} ended: {summary.outcome} ({how}) after {summary.turns} turns{cost}."
        about = f" about {self.tool}" if self.kind in ("approval", "recovery") else ""
        when = f"{self.expires_at:%Y-%m-%d %H:%M} UTC"
        if self.event == "request.expiring":
            return (
                f"The {self.kind} request of {self.agent}{about} expires at {when}, and will count as denied."
            )
        return f"{self.agent} has a new {self.kind} request{about}. It expires at {when}."
