"""Users' scorers."""

import math
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeAlias

from outlast.base.errors import InvalidInput
from outlast.base.text import clip, describe
from outlast.core.protocol.outcomes import Verdict
from outlast.toolkit.threads import call_function

from .recording import Recording
from .report import Score

_Given: TypeAlias = bool | float | Verdict | tuple[bool, str]
Scorer: TypeAlias = Callable[[Recording, Recording], _Given | Awaitable[_Given]]
"""Takes the recorded run and the new one. A number is reported, and a failed verdict is a regression."""


def by_name(scorers: Iterable[Scorer]) -> dict[str, Scorer]:
    found: dict[str, Scorer] = {}
    for n, scorer in enumerate(scorers, 1):
        if not callable(scorer):
            raise InvalidInput(f"A scorer is a function of the recorded and the new run, not {scorer!r}.")
        name = getattr(scorer, "__name__", type(scorer).__name__)
        found[f"{name} ({n})" if name in found else name] = scorer
    return found


async def score(scorer: Scorer, recorded: Recording, new: Recording) -> Score:
    try:
        given = await call_function(scorer, recorded, new)
    except Exception as error:
        return Score(value=None, passed=False, reason=f"It raised {clip(describe(error), 2000)}")
    match given:
        case Verdict(passed=passed, reason=reason) | (bool(passed), str(reason)):
            return Score(value=passed, passed=passed, reason=reason)
        case bool(passed):
            return Score(value=passed, passed=passed)
        case int() | float() if math.isfinite(given):
            return Score(value=given)
    reason = f"It returned {clip(repr(given), 200)}, which is not a bool, a number or a Verdict."
    return Score(value=None, passed=False, reason=reason)
