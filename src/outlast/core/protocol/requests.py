"""What a run asks of people, and what they answer."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import Field, JsonValue

from outlast.base.records import Record, empty
from outlast.base.text import canonical, clip
from outlast.core.policy.approvers import Approval, why_not_counted, why_not_eligible
from outlast.core.policy.rules import Subject
from outlast.core.policy.taint import Taint

RequestKind = Literal["approval", "question", "plan", "recovery"]
Choice = Literal["approve", "deny", "answer", "revise", "retry", "completed", "abort"]

CHOICES: dict[RequestKind, tuple[Choice, ...]] = {
    "approval": ("approve", "deny"),
    "question": ("answer",),
    "plan": ("approve", "revise", "deny"),
    "recovery": ("retry", "completed", "abort"),
}
MAX_PENDING = 8 * 1024


class Pending(Record):
    """An open request as Temporal's history and the `status` query have it, capped in size.

    Attributes:
        needs: The approvals that are still wanted. With none, one decision from anyone will do.
        approved_by: Who has approved so far.
    """

    request_id: str
    run_id: str
    kind: RequestKind
    tool: str | None = None
    arguments: dict[str, JsonValue] | None = None
    truncated: bool = False
    text: str | None = None
    reason: str
    expires_at: datetime
    needs: tuple[Approval, ...] = Field(default=(), exclude_if=empty)
    approved_by: tuple[str, ...] = Field(default=(), exclude_if=empty)


class Request(Pending):
    """An open request in full, as the store has it.

    Attributes:
        call: The number of the call that waits.
        subjects: What the call would touch.
        rule, firm, interlock, required: As in the `Ruling` that asked.
        preview: What would change, such as a diff.
        versions: The digest of each file that the preview was made from.
    """

    call: int
    opened_at: datetime
    subjects: tuple[Subject, ...] = ()
    rule: str | None = None
    firm: bool = False
    interlock: bool = False
    preview: str | None = None
    taint: Taint = Taint()
    required: tuple[Approval, ...] = Field(default=(), exclude_if=empty)
    versions: dict[str, str] = Field(default_factory=dict, exclude_if=empty)

    def waits_for(self, by: str | None, roles: Sequence[str] = ()) -> bool:
        """Whether this person's approval would count."""
        return not self.required or not (
            why_not_eligible(self.required, by, roles)
            or why_not_counted(self.needs, self.approved_by, by or "", roles)
        )

    def pending(self, limit: int = MAX_PENDING) -> Pending:
        arguments, text = self.arguments and _cap(self.arguments, limit), self.text and clip(self.text, limit)
        return Pending(
            request_id=self.request_id,
            run_id=self.run_id,
            kind=self.kind,
            tool=self.tool,
            arguments=arguments,
            truncated=arguments is not self.arguments or text != self.text,
            text=text,
            reason=clip(self.reason, max(limit // 8, 120)),
            expires_at=self.expires_at,
            needs=self.needs,
            approved_by=self.approved_by,
        )


def _cap(arguments: dict[str, JsonValue], limit: int) -> dict[str, JsonValue]:
    if len(canonical(arguments)) <= limit:
        return arguments
    kept = list(arguments.items())[: max(1, limit // 128)]
    share = limit // len(kept)
    capped: dict[str, JsonValue] = {}
    for name, value in kept:
        text = value if isinstance(value, str) else canonical(value)
        capped[clip(name, 64)] = value if len(text) <= share else clip(text, share)
    return capped
