"""The rules that a person is offered to remember."""

import re

from outlast.core.policy.rules import Rule, Subject

from .requests import Request

MAX_OFFERED = 8

# Commands that are run again and again with other arguments, and do the same kind of thing with any.
_ROUTINE = re.compile(
    r"((uv run |python3? -m |\.venv/bin/)?(pytest|mypy|ruff check)|python3? -m unittest"
    r"|(npm|pnpm|yarn|go|cargo) test|cargo (check|build)|go (build|vet)|git status|ls)(?= |$)"
)


def offered_rules(request: Request) -> list[Rule]:
    """Narrow rules under which the request would not have been raised, or none if there are no such."""
    if request.kind != "approval" or request.firm:
        return []
    # Reads are allowed unless a rule asks about them.
    reads = (request.rule or "").startswith("read:") or all(each.act == "read" for each in request.subjects)
    rules: dict[Rule, None] = {}
    for subject in request.subjects:
        if reads or subject.act != "read":
            if (rule := _narrow(subject)) is None or not rule.matches(subject):
                return []
            rules[rule] = None
    return list(rules) if len(rules) <= MAX_OFFERED else []


def _narrow(subject: Subject) -> Rule | None:
    """The model chose the target, so no character of it may become a wildcard."""
    pattern = subject.target
    if subject.act in ("read", "write"):
        if pattern == "." or pattern.endswith("/") or "\\" in pattern:
            return None
        pattern = re.sub(r"[*?[]", r"[\g<0>]", pattern)
    elif subject.act == "exec" and (routine := _ROUTINE.match(pattern)):
        pattern = f"{routine[0]} *"
    elif "*" in pattern:
        return None
    try:
        return Rule(act=subject.act, pattern=pattern) if pattern.isprintable() else None
    except ValueError:
        return None
