"""Stand-ins for the people whom a run asks."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Literal, TypeAlias

from outlast.base.errors import InvalidInput
from outlast.client import OpenRequest
from outlast.core.policy.rules import Rule, Subject
from outlast.core.protocol.requests import CHOICES
from outlast.core.protocol.signals import Ack

Decider: TypeAlias = Callable[[OpenRequest], Awaitable[Ack | None]]
"""Decides a request and returns the `Ack`, or returns None to leave it open."""

Choose: TypeAlias = bool | str | Iterable[str] | Callable[[OpenRequest], bool | Awaitable[bool]]
Answer: TypeAlias = str | Mapping[str, str] | Callable[[OpenRequest], str | Awaitable[str | None] | None]

_BY = "outlast.testing"


def decider(
    *,
    approve: Choose = False,
    deny: Choose = False,
    answer: Answer | None = None,
    recover: Literal["retry", "completed", "abort"] | None = None,
) -> Decider:
    """A decider that leaves open whatever its options do not cover.

    Args:
        approve: Which approvals and plans to approve: True for all, rules such as `"tool:refund"`,
            or a function of the request.
        deny: Which to deny, in the same forms. It comes before `approve`. True is for all the rest.
        answer: For questions: the text, a mapping from words in a question to the text, or a function.
        recover: The decision on every recovery.
    """
    if recover not in (None, *CHOICES["recovery"]):
        raise InvalidInput(f'recover is "retry", "completed" or "abort", not {recover!r}.')
    approves, denies = _chooser(approve, denying=False), _chooser(deny, denying=True)

    async def decide(request: OpenRequest) -> Ack | None:
        if request.kind == "recovery":
            return await request.decide(recover, by=_BY) if recover else None
        if request.kind == "question":
            text = await _answer(answer, request)
            return None if text is None else await request.answer(text, by=_BY)
        denied = await denies(request)
        if (deny is True or not denied) and await approves(request):
            return await request.approve(by=_BY)
        return await request.deny("The test denies it.", by=_BY) if denied else None

    return decide


def _chooser(choose: Choose, *, denying: bool) -> Callable[[OpenRequest], Awaitable[bool]]:
    texts = (
        ()
        if isinstance(choose, bool) or callable(choose)
        else [choose]
        if isinstance(choose, str)
        else choose
    )
    rules = [Rule.parse(text, "A decider's rule") for text in texts]

    async def chosen(request: OpenRequest) -> bool:
        if isinstance(choose, bool):
            return choose
        if callable(choose):
            return bool(await given if inspect.isawaitable(given := choose(request)) else given)

        def named(subject: Subject) -> bool:
            return any(rule.matches(subject, widely=denying) for rule in rules)

        # As in a policy, one subject is enough to deny a call, and approving it takes them all.
        by_subjects = bool(request.subjects) and (any if denying else all)(map(named, request.subjects))
        return by_subjects or named(Subject(act="tool", target=request.tool or ""))

    return chosen


async def _answer(answer: Answer | None, request: OpenRequest) -> str | None:
    if callable(answer):
        return await given if inspect.isawaitable(given := answer(request)) else given
    if isinstance(answer, Mapping):
        asked = (request.text or "").casefold()
        return next((text for words, text in answer.items() if words.casefold() in asked), None)
    return answer


approve_all = decider(approve=True)
"""Approves every approval and plan."""

deny_all = decider(deny=True, recover="abort")
"""Denies every approval and plan, and aborts every recovery."""
