"""Who must approve a call, and whether they have."""

import unicodedata
from collections.abc import Sequence
from typing import Annotated

from pydantic import BeforeValidator, Field

from outlast.base.records import InputModel, Record, listed

Name = Annotated[str, Field(pattern=r"\S", max_length=200)]
Names = Annotated[tuple[Name, ...], BeforeValidator(listed), Field(max_length=100)]


class Approval(InputModel):
    """Who must approve a call. Names and roles match in any letter case.

    Attributes:
        role: What each of them must be. Unset: anyone who gives a name.
        count: How many different people.
        exclude: The names of those who may not decide, such as the person who asked.
    """

    role: Name | None = None
    count: int = Field(default=1, ge=1, le=100)
    exclude: Names = ()

    def __init__(
        self, role: str | None = None, count: int = 1, exclude: Sequence[str] = (), **unknown: None
    ) -> None:
        super().__init__(**{"role": role, "count": count, "exclude": exclude, **unknown})

    def __str__(self) -> str:
        people = "1 person" if self.count == 1 else f"{self.count} people"
        return f'{people} with the role "{self.role}"' if self.role else people

    def fits(self, roles: Sequence[str]) -> bool:
        return self.role is None or _among(self.role, roles)


class Approver(Record):
    by: str
    roles: tuple[str, ...] = ()


def still_needed(required: Sequence[Approval], approvers: Sequence[Approver]) -> tuple[Approval, ...]:
    """Each requirement that is not yet met, with the count that it lacks."""
    counted = [each for each in approvers if not why_not_eligible(required, each.by, each.roles)]
    lacking = (
        (need, need.count - len({_plain(each.by) for each in counted if need.fits(each.roles)}))
        for need in required
    )
    return tuple(need.replace(count=count) for need, count in lacking if count > 0)


def why_not_eligible(required: Sequence[Approval], by: str | None, roles: Sequence[str]) -> str | None:
    """Why this person has no say in a request with these requirements, if they have none."""
    if not required:
        return None
    if not (by and _plain(by)):
        return "This request needs named approvers, so a decision must say who made it, in `by`."
    if any(_among(by, need.exclude) for need in required):
        return f"{by} may not decide this request."
    if not any(need.fits(roles) for need in required):
        return f"This request needs {in_words(required)}, and {by} has no such role."
    return None


def why_not_counted(
    needs: Sequence[Approval], approved_by: Sequence[str], by: str, roles: Sequence[str]
) -> str | None:
    """Why an eligible person's approval would add nothing, if it would not."""
    if _among(by, approved_by):
        return f"{by} has already approved. It still needs {in_words(needs)}."
    return None if any(need.fits(roles) for need in needs) else f"It now needs only {in_words(needs)}."


def is_weaker(now: Sequence[Approval], before: Sequence[Approval]) -> bool:
    """Whether people who meet the requirements of `now` may fall short of those of `before`."""
    excluded = [name for need in now for name in need.exclude]
    return not all(
        any(each.count >= need.count and need.fits([each.role or ""]) for each in now)
        and all(_among(name, excluded) for name in need.exclude)
        for need in before
    )


def in_words(needs: Sequence[Approval]) -> str:
    return " and ".join(dict.fromkeys(map(str, needs)))


def _among(name: str, names: Sequence[str]) -> bool:
    return _plain(name) in map(_plain, names)


def _plain(name: str) -> str:
    """Spacing, letter case and invisible characters do not make another person."""
    seen = "".join(c for c in unicodedata.normalize("NFKC", name) if unicodedata.category(c) != "Cf")
    return " ".join(seen.casefold().split())
