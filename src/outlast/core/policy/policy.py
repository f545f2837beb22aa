"""Policy, and the one function that applies it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from functools import lru_cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, model_validator

from outlast.base.records import Duration, InputModel, Record, empty, listed
from outlast.base.text import clip

from .approvers import Approval
from .guarded import lifts, why_guarded
from .rule_sets import RuleSet
from .rules import Act, Effect, Rule, Subject

REQUEST_TIMEOUT = timedelta(days=7)
_RULES_SHOWN = 12


Rules = Annotated[
    tuple[Rule, ...],
    BeforeValidator(listed),
    PlainSerializer(lambda rules: [str(rule) for rule in rules], return_type=list[str]),
]


@lru_cache(maxsize=1024)
def _rule(text: str) -> Rule:
    return Rule.parse(text, "A rule in approvers")


RuleText = Annotated[str, AfterValidator(lambda text: str(_rule(text)))]


class Policy(InputModel):
    """What an agent may do alone, what it must ask for and what it may never do.

    Attributes:
        allow, ask, deny: Rules written `act:pattern`.
        approvers: Who must approve the calls that each rule matches. Such a call always asks.
        remembered: Allow rules kept from an earlier run's result. Unlike `allow`, they beat `ask`.
        trusted: Destinations that may receive data whatever the run has read.
        on_tainted_send: What happens to a send once the run has read private and untrusted data.
        unattended: Deny at once whatever would ask.
        request_timeout: How long a request waits before it counts as denied. Unset: 7 days.
    """

    allow: Rules = ()
    ask: Rules = ()
    deny: Rules = ()
    approvers: dict[RuleText, Approval] = Field(default_factory=dict, exclude_if=empty)
    remembered: Rules = ()
    trusted: Rules = ()
    on_tainted_send: Literal["ask", "deny"] = "ask"
    unattended: bool = False
    request_timeout: Duration | None = None

    @model_validator(mode="after")
    def _no_rule_means_its_opposite(self) -> Self:
        for name in ("allow", "remembered", "trusted", "ask"):
            for rule in getattr(self, name):
                if rule.effect not in ("allow", name):
                    raise ValueError(f'rule "{rule}" has the effect {rule.effect}, so it cannot be in {name}')
        return self


class Ruling(Record):
    """What the policy says.

    Attributes:
        rule: The rule that decided, if one did.
        firm: No remembered rule can silence this ask.
        interlock: It holds or blocks a send because of what the run has read.
        required: Who must approve. With none, one decision from anyone will do.
    """

    effect: Effect
    reason: str
    rule: str | None = None
    firm: bool = False
    interlock: bool = False
    required: tuple[Approval, ...] = Field(default=(), exclude_if=empty)


def strictest(rulings: Iterable[Ruling]) -> Ruling:
    return max(rulings, key=lambda ruling: (("allow", "ask", "deny").index(ruling.effect), ruling.firm))


@dataclass(frozen=True, slots=True)
class Gate:
    """All the policy that bears on a run.

    Only `policy` and `remembered` can allow. `limits` are the policies of the caller and of parent
    runs, which can only narrow. While `planning`, only reads may run.
    """

    policy: Policy = field(default_factory=Policy)
    limits: Sequence[Policy] = ()
    remembered: Sequence[Rule] = ()
    planning: bool = False
    sealed: Sequence[Rule] = ()
    _sets: dict[tuple[int, bool], RuleSet] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def denied(self) -> tuple[Rule, ...]:
        return (*self.sealed, *(rule for policy in (self.policy, *self.limits) for rule in policy.deny))

    @property
    def allowed(self) -> tuple[Rule, ...]:
        return (*self.policy.allow, *self.policy.remembered, *self.remembered)

    @property
    def restricted(self) -> tuple[Rule, ...]:
        """Every rule that denies or asks."""
        policies = (self.policy, *self.limits)
        asked = (rule for policy in policies for rule in (*policy.ask, *map(_rule, policy.approvers)))
        return (*self.denied, *asked)

    @property
    def lists_writes(self) -> bool:
        """Whether programs may write only what is allowed. Remembered rules and rules on git do not count."""
        return any(
            rule.act == "write" and ".git" not in rule.pattern.split("/") for rule in self.policy.allow
        )

    def what_is_allowed(self, act: Act, near: str = "") -> str:
        """A sentence for the model, with the rules that start like `near` first. It names none that deny."""
        patterns = list(dict.fromkeys(rule.pattern for rule in self.allowed if rule.act == act))
        patterns.sort(key=lambda pattern: pattern[:3] != near[:3])
        shown = ", ".join(f'"{act}:{clip(pattern, 80)}"' for pattern in patterns[:_RULES_SHOWN])
        more = f" and {len(patterns) - _RULES_SHOWN} more" if len(patterns) > _RULES_SHOWN else ""
        return (
            f"The rules allow {shown}{more}, less what is denied."
            if shown
            else f'No "{act}" rule allows anything.'
        )

    @property
    def unattended(self) -> bool:
        return any(policy.unattended for policy in (self.policy, *self.limits))

    @property
    def request_timeout(self) -> timedelta:
        own = self.policy.request_timeout or REQUEST_TIMEOUT
        return min([own, *(limit.request_timeout for limit in self.limits if limit.request_timeout)])

    def _set(self, rules: Iterable[Rule | str], widely: bool) -> RuleSet:
        """The gate keeps `rules` alive, so no other list can have their id."""
        if (key := (id(rules), widely)) not in self._sets:
            read = (_rule(rule) if isinstance(rule, str) else rule for rule in rules)
            self._sets[key] = RuleSet(read, widely=widely)
        return self._sets[key]

    def judge_subject(self, subject: Subject, *, tool: str | None = None, harmless: bool = False) -> Ruling:
        """Any deny, then a remembered allow, then any ask, then any allow, then the default.

        A `tool:` rule covers all that the tool does. A `harmless` subject is allowed by default.
        """
        through = Subject(act="tool", target=tool) if tool and subject.act != "tool" else None

        def find(rules: Sequence[Rule], *, widely: bool = False) -> str | None:
            rule = self._set(rules, widely).find(subject, through) if rules else None
            return str(rule) if rule else None

        policy = self.policy
        if subject.barred:
            return Ruling(effect="deny", reason=f"{subject} is always denied: {subject.barred}")
        if find(self.sealed, widely=True):
            return Ruling(effect="deny", reason=f"{subject} is sealed: the run's checks depend on it")
        for source in (policy, *self.limits):
            if rule := find(source.deny, widely=True):
                return Ruling(effect="deny", reason=f'the rule "{rule}" denies {subject}', rule=rule)
        why = why_guarded(subject)
        if why and not any(lifts(own, subject) for own in (*policy.allow, *policy.ask, *policy.remembered)):
            return Ruling(effect="deny", reason=f"{subject} is denied unless a rule names it: {why}")
        named = [
            (text, need)
            for source in (policy, *self.limits)
            if source.approvers and self._set(source.approvers, True).find(subject, through)
            for text, need in source.approvers.items()
            if _rule(text).matches(subject, widely=True) or (through and _rule(text).matches(through))
        ]
        if named:
            rule, required = named[0][0], tuple(need for _, need in named)
            reason = f'the rule "{rule}" names who must approve {subject}'
            return Ruling(effect="ask", reason=reason, rule=rule, firm=True, required=required)
        for source in self.limits:
            if rule := find(source.ask, widely=True):
                reason = f'the rule "{rule}" of the caller or a parent run asks about {subject}'
                return Ruling(effect="ask", reason=reason, rule=rule, firm=True)
        if rule := find(policy.remembered) or find(self.remembered):
            return Ruling(effect="allow", reason=f'the remembered rule "{rule}" allows {subject}', rule=rule)
        if rule := find(policy.ask, widely=True):
            return Ruling(effect="ask", reason=f'the rule "{rule}" asks about {subject}', rule=rule)
        if rule := find(policy.allow):
            return Ruling(effect="allow", reason=f'the rule "{rule}" allows {subject}', rule=rule)
        if harmless or subject.act == "read":
            return Ruling(effect="allow", reason=f"{subject} is allowed by default")
        if subject.unseen:
            reason = f'only "exec:*" allows a line whose commands cannot all be seen: {subject.unseen}'
            return Ruling(effect="ask", reason=reason)
        return Ruling(effect="ask", reason=f"no rule allows {subject}")
