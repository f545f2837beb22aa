"""The ruling on a whole call."""

from dataclasses import dataclass

from .policy import Gate, Ruling, strictest
from .rules import Subject


@dataclass(frozen=True, slots=True, kw_only=True)
class Facts:
    """What is known about a valid call.

    Attributes:
        doubt: Why its subjects may not be all that it does.
        ask_if: What the tool's own `ask_if` said, if it has one.
        denied: Why a person denied the same call before, if one did.
    """

    tool: str
    subjects: tuple[Subject, ...]
    read_only: bool
    doubt: str | None = None
    ask_if: bool | None = None
    denied: str | None = None


def judge(gate: Gate, facts: Facts) -> Ruling:
    """The strictest of the rulings on the call's subjects and on the call itself."""
    rulings = [
        gate.judge_subject(
            subject,
            tool=facts.tool,
            harmless=facts.ask_if is False or (facts.read_only and subject.act == "tool"),
        )
        for subject in facts.subjects
    ]
    if facts.denied is not None:
        reason = f"a person has already denied this call{f': {facts.denied}' if facts.denied else ''}"
        rulings.append(Ruling(effect="deny", reason=reason))
    if facts.doubt:
        rulings.append(Ruling(effect="ask", reason=facts.doubt, firm=True))
    if facts.ask_if:
        rulings.append(Ruling(effect="ask", reason=f'the ask_if of "{facts.tool}" asks about it', firm=True))
    ruling = strictest(rulings)
    if ruling.effect == "ask" and gate.unattended:
        reason = f"{ruling.reason}, and this run is unattended, so nobody can approve it"
        return Ruling(effect="deny", reason=reason, rule=ruling.rule)
    return ruling
