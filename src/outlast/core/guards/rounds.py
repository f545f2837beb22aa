"""What the guards keep of a round: a turn's calls with their results."""

from typing import NamedTuple

from outlast.base.errors import InvalidInput
from outlast.base.text import canonical, clip, digest
from outlast.core.log.transcript import OpenCall
from outlast.core.replies.calls import read_arguments


class Seen(NamedTuple):
    """One call. `arguments`, `target` and `result` are digests, and `label` names the target to the model."""

    tool: str
    arguments: str
    target: str
    label: str
    result: str
    ran: bool = True
    failed: bool = False
    command: bool = False

    @classmethod
    def of(cls, call: OpenCall) -> "Seen":
        subjects = call.gated.subjects if call.gated else ()
        try:
            arguments = read_arguments(call.arguments)
            spelled, target = canonical(arguments), " ".join(sorted(map(canonical, arguments.values())))
        except InvalidInput:
            spelled = target = call.arguments
        if [subject.act for subject in subjects] == ["read"]:
            target = canonical(subjects[0].target)
        return cls(
            tool=clip(call.call.name, 80),
            arguments=digest(spelled),
            target=digest(target or call.call.name),
            label=clip(target or call.call.name, 120),
            result=call.result.digest() if call.result else "",
            ran=call.dispatched,
            failed=call.result is None or call.result.status != "ok",
            command=any(subject.act == "exec" for subject in subjects),
        )


Round = tuple[Seen, ...]
