"""What a tool knows about the run that calls it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic

from typing_extensions import TypeVar

from outlast.base.redaction import Redactor
from outlast.core.context.file_versions import FileVersions
from outlast.core.context.results import mark_as_data
from outlast.core.policy.policy import Gate, Ruling
from outlast.core.policy.rules import Rule, Subject

if TYPE_CHECKING:
    from ._jobs.session import Session

Deps = TypeVar("Deps", default=Any, covariant=True)
_NO_DEPS: Any = None


@dataclass(frozen=True, slots=True)
class Recalled:
    """An earlier result, whole. `page_bytes` is as much of it as the model can take at once."""

    text: str
    untrusted: bool
    page_bytes: int

    def show(self, part: str) -> str:
        return mark_as_data(part) if self.untrusted else part


@dataclass(frozen=True, kw_only=True)
class ToolContext(Generic[Deps]):
    """Annotate a parameter with this type to receive it. The model neither sees nor sets it.

    Attributes:
        run_id: The run that makes the call.
        workspace: The run's folder, resolved, or None when the agent has none.
        idempotency_key: The same for every attempt at this call, and different for every other call.
        context: The JSON that the caller started the run with.
        approved_by: The names of those who approved this call, in order.
        deps: The worker's live objects. `ToolContext[Shop]` gives them the type `Shop`.
        judge: What the run's policy says about something that this call comes across as it works,
            such as a file in a folder that it lists. What a person approved for this call is allowed.
        denied: Every rule that can make `judge` deny a subject, besides the default denials.
        gate: All the policy behind `judge`, for a tool that must know the rules themselves.
        approved: A person approved this call.
        agent: The name of the agent that makes the call.
        reserved: Outlast's own data, which no tool may touch.
        temporal_address: The `host:port` through which requests are answered, which no tool may reach.
        recall: Fetches an earlier result of this run by its id.
        files: The versions of files that the model and an approver have seen.
        redactor: Hides secrets. Every result goes through it, so only a tool that cuts text needs it.
        stream: Shows text to the run's watchers while the tool works, a line at a time, with secrets
            hidden. The model does not see it.
        sandbox: Opens what the shell keeps between the calls of this run.
    """

    run_id: str
    workspace: Path | None = None
    idempotency_key: str = ""
    context: Any = None
    approved_by: tuple[str, ...] = ()
    deps: Deps = _NO_DEPS
    judge: Callable[[Subject], Ruling] = Gate().judge_subject
    denied: tuple[Rule, ...] = ()
    gate: Gate = field(default_factory=Gate)
    approved: bool = False
    agent: str = "agent"
    reserved: tuple[Path, ...] = ()
    temporal_address: str | None = None
    recall: Callable[[int], Awaitable[Recalled | None]] | None = None
    files: FileVersions = field(default_factory=FileVersions)
    redactor: Redactor = field(default_factory=Redactor)
    stream: Callable[[str], None] = lambda _: None
    sandbox: Callable[[], Awaitable["Session"]] | None = None
