"""What a caller who is limited by labels is told of a failure: that it happened, but not its words.

An error can name a machine in any form, and no pattern tells a host's name from another word. So the fields
that hold an error's text are replaced whole, in whichever record they are found.
"""

import re
from typing import Any, TypeVar

from outlast.base.records import Record
from outlast.core.context.messages import ResultMessage, UserMessage
from outlast.core.log import entries as e
from outlast.core.policy.policy import Ruling
from outlast.core.protocol.lineage import Lineage
from outlast.core.protocol.outcomes import Error, Verdict
from outlast.core.protocol.requests import Request
from outlast.core.protocol.signals import Ack
from outlast.store import Health, RunInfo

T = TypeVar("T")

WITHHELD = "Whoever runs the console can see the details."
_NOTICE = f"A notice from Outlast. {WITHHELD}"
_STALL = f"Something that the run needs is failing. {WITHHELD}"
# Outlast words these errors itself, about the run and its input.
_OWN_KINDS = {"invalid_input", "run_exists", "stopped", "superseded", "budget_busy", "lost", "reset"}
# Where a reason in Outlast's own words goes on to quote an error.
_QUOTES = re.compile(
    r'([Tt]he ask_if of "[^"]*" raised|There is no preview:|could not be (?:examined|checked):'
    r"|is not safe to repeat:|The model was told:).*",
    re.DOTALL,
)


def withhold(value: T) -> T:
    """A copy of the record, or of the collection of records, without what a tenant must not read."""
    told: Any = value
    match value:
        case Record():
            inner = {name: withhold(getattr(value, name)) for name in type(value).model_fields}
            told = value.replace(**inner | _replaced(value))
        case list() | tuple():
            told = type(value)(map(withhold, value))
        case dict():
            told = {key: withhold(each) for key, each in value.items()}
    return told  # type: ignore[no-any-return]


def _replaced(record: Record) -> dict[str, object]:
    match record:
        case Error() if record.kind not in _OWN_KINDS:
            return {"message": WITHHELD}
        case Verdict(passed=False):
            return {"reason": WITHHELD}
        case RunInfo():
            return {"why": record.why and _STALL, "retrying": record.retrying and _STALL}
        case Health() if record.stalled:
            return {"stalled": {_STALL: sum(record.stalled.values())}}
        case e.Prepared() | Lineage():
            return {"host": None}
        case e.Returned(status="error" | "invalid" | "interrupted"):
            return {"text": WITHHELD, "parcel": None, "media": (), "shown": None}
        case e.LateResult() if record.status != "ok":
            return {"text": WITHHELD}
        case e.Sleeping(wait=False):
            return {"reason": ""}
        case e.Unknown():
            return {"stored": {}}
        case ResultMessage(is_error=True):
            return {"text": WITHHELD, "images": (), "documents": ()}
        # These pass late results and failed checks on to the model.
        case e.Noticed(guard="late_result"):
            return {"text": _NOTICE}
        case UserMessage(origin="runtime"):
            return {"text": _NOTICE, "images": (), "documents": ()}
        case Request():
            late = {"text": record.text and _NOTICE} if record.kind == "recovery" else {}
            return {"reason": _unquoted(record.reason), "preview": _unquoted_preview(record.preview), **late}
        case Ruling() | Ack() | e.Ignored():
            return {"reason": _unquoted(record.reason)}
        case e.Returned(status="denied") | e.Decided(decision="withdrawn"):
            return {"text": _unquoted(record.text)}
    return {}


def _unquoted(reason: str | None) -> str | None:
    return reason and _QUOTES.sub(rf"\1 ({WITHHELD})", reason)


def _unquoted_preview(preview: str | None) -> str | None:
    """A diff that only has such words in it must stay whole, or it would hide part of what is approved."""
    return _unquoted(preview) if preview and _QUOTES.match(preview) else preview
