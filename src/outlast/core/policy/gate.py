"""The ruling on a whole call."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from .approvers import Approval
from .policy import Gate, Ruling, strictest
from .rules import Subject
from .taint import Taint

PLAN_TOOL = "propose_plan"


@dataclass(frozen=True, slots=True, kw_only=True)
class Facts:
    """What is known about a valid call.

    Attributes:
        confined: A sandbox keeps it from changing or sending anything, so its commands need no rule.
        reads: The taint that running it brings.
        for_person: What it puts to a person, when that is all it does.
        doubt: Why its subjects may not be all that it does.
        ask_if: What the tool's own `ask_if` said, if it has one.
        denied: Why a person denied the same call before, if one did.
        done_at: When the same call succeeded, if a repeat of it would be a second side effect.
    """

    tool: str
    subjects: tuple[Subject, ...]
    read_only: bool
    confined: bool = False
    sends: bool = False
    reads: Taint = field(default_factory=Taint)
    for_person: str | None = None
    doubt: str | None = None
    ask_if: bool | Approval | None = None
    denied: str | None = None
    done_at: datetime | None = None


def judge(gate: Gate, facts: Facts, taint: Taint) -> Ruling:
    """The strictest of the rulings on the call's subjects and on the call itself."""
    ruling = strictest(rulings := _rulings(gate, facts))
    if ruling.effect != "deny" and facts.sends and taint.armed and not _trusted(gate, facts):
        reason = "the run has read both private and untrusted data, and this call could send it out"
        refuses = any(policy.on_tainted_send == "deny" for policy in (gate.policy, *gate.limits))
        if ruling.effect == "ask" and not refuses:
            reason = f"{reason}; also, {ruling.reason}"
        ruling = Ruling(effect="deny" if refuses else "ask", reason=reason, firm=True, interlock=True)
    if ruling.effect != "deny" and facts.done_at:
        done = f"the same call already succeeded at {facts.done_at:%Y-%m-%d %H:%M:%S} UTC"
        if gate.unattended:
            return Ruling(effect="deny", reason=f"it is done already: {done}. Do not make it again")
        also = f"; also, {ruling.reason}" if ruling.effect == "ask" else ""
        ruling = ruling.replace(effect="ask", reason=done + also, firm=True, rule=None)
    if ruling.effect == "ask" and gate.unattended:
        reason = f"{ruling.reason}, and this run is unattended, so there is nobody to ask"
        return ruling.replace(effect="deny", reason=reason)
    if required := [need for each in rulings for need in each.required]:
        return ruling.replace(required=tuple(dict.fromkeys(required)))
    return ruling


def taints_in_turn(gate: Gate, turn: Sequence[Facts], taint: Taint) -> list[Taint]:
    """The taint by which each call is judged: the run's, and that of the turn's other calls that may run."""
    if len(turn) == 1 or not any(facts.sends for facts in turn):
        return [taint] * len(turn)
    reads = [Taint() if judge(gate, facts, Taint()).effect == "deny" else facts.reads for facts in turn]
    private, untrusted = sum(each.private for each in reads), sum(each.untrusted for each in reads)
    return [
        taint | Taint(private=private > own.private, untrusted=untrusted > own.untrusted) for own in reads
    ]


def advice(gate: Gate, facts: Facts) -> str:
    """What the model may do instead, when the rules stop one of the call's subjects."""
    stopped = {
        subject.act: subject.target
        for subject in reversed(facts.subjects)
        if subject.act in ("write", "exec", "net") and _on_subject(gate, facts, subject).effect != "allow"
    }
    return " ".join(gate.what_is_allowed(act, target) for act, target in sorted(stopped.items()))


def _on_subject(gate: Gate, facts: Facts, subject: Subject) -> Ruling:
    reads = facts.confined if subject.act == "exec" else facts.read_only and subject.act == "tool"
    return gate.judge_subject(subject, tool=facts.tool, harmless=facts.ask_if is False or reads)


def _rulings(gate: Gate, facts: Facts) -> list[Ruling]:
    rulings = []
    if facts.for_person:
        rulings.append(Ruling(effect="ask", reason=f"the agent has a {facts.for_person}", firm=True))
    rulings += [_on_subject(gate, facts, subject) for subject in facts.subjects]
    if gate.planning and not facts.read_only:
        rulings.append(Ruling(effect="deny", reason="only reads may run until a person has approved a plan"))
    if facts.denied is not None:
        reason = f"a person has already denied this call{f': {facts.denied}' if facts.denied else ''}"
        rulings.append(Ruling(effect="deny", reason=reason))
    if facts.doubt:
        rulings.append(Ruling(effect="ask", reason=facts.doubt, firm=True))
    if facts.ask_if:
        required = (facts.ask_if,) if isinstance(facts.ask_if, Approval) else ()
        reason = f'the ask_if of "{facts.tool}" asks about it'
        rulings.append(Ruling(effect="ask", reason=reason, firm=True, required=required))
    return rulings


def _trusted(gate: Gate, facts: Facts) -> bool:
    """Whether the agent's own policy trusts the tool, or every destination that the call is known to have."""

    def trusts(subject: Subject) -> bool:
        return any(rule.matches(subject) for rule in gate.policy.trusted)

    destinations = [subject for subject in facts.subjects if subject.act not in ("read", "write")]
    known = bool(destinations) and not facts.doubt
    return trusts(Subject(act="tool", target=facts.tool)) or (known and all(map(trusts, destinations)))
