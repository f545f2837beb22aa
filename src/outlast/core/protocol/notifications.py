"""Telling people that a run needs them, or has ended."""

from datetime import datetime
from typing import Literal

from outlast.base.records import Record
from outlast.base.text import digest

from .outcomes import Summary
from .requests import RequestKind

NOTIFY_WORKFLOW = "OutlastNotify"
NOTIFY_ACTIVITY = "outlast.notify"


Event = Literal["request.opened", "request.expiring", "run.stalled", "run.ended"]


def notice_id(run_id: str, since: datetime, segment: int | None = None) -> str:
    """The workflow that announces a stall, or with a `segment` that one's ending in a run begun `since`."""
    return request_notice_id(digest(run_id, str(since), *([str(segment)] if segment else []))[:24])


def request_notice_id(request_id: str) -> str:
    return f"outlast-notify-{request_id}"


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
