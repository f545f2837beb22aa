"""Every guard's thresholds."""

from datetime import timedelta
from typing import Self

from pydantic import Field, model_validator

from outlast.base.records import DurationOrZero, InputModel

LONGEST_CYCLE = 3


class Guards(InputModel):
    """When a run is warned, stopped or sent back.

    Attributes:
        check_retries: How often a failed check goes back to the model.
        silences: The unusable replies in a row that stop a run: cut off, empty, or a call written as text.
        stall_for: How long a run may be stalled before it fails. 0 fails it at once.
        repeat: Watch for the same calls with the same results, in cycles of up to `repeat_cycle` rounds.
        monotony: Watch for one tool used alone, round after round.
        boredom: Watch for one target that keeps giving the same result. A notice comes every
            `boredom_every` times, while they are at most `boredom_gap` turns apart.
        escalation: Have a separate model call judge a `todo` step that took at least `escalation_calls`
            calls and `escalation_ratio` times the mean of the others, or that claims a test never run.
        homeostat: Record the conditions at the start and the end.
    """

    check_retries: int = Field(default=2, ge=0)
    silences: int = Field(default=3, ge=1)
    stall_for: DurationOrZero = timedelta(days=7)
    repeat: bool = True
    repeat_warn: int = Field(default=3, ge=2)
    repeat_stop: int = Field(default=6, ge=2)
    repeat_cycle: int = Field(default=LONGEST_CYCLE, ge=1, le=LONGEST_CYCLE)
    monotony: bool = False
    monotony_warn: int = Field(default=8, ge=2)
    monotony_stop: int = Field(default=16, ge=2)
    boredom: bool = True
    boredom_every: int = Field(default=3, ge=2)
    boredom_gap: int = Field(default=3, ge=1, le=50)
    boredom_limit: int = Field(default=3, ge=0)
    escalation: bool = False
    escalation_calls: int = Field(default=6, ge=1)
    escalation_ratio: float = Field(default=3, gt=0)
    escalation_limit: int = Field(default=5, ge=0)
    homeostat: bool = False

    @model_validator(mode="after")
    def _warns_first(self) -> Self:
        for guard in ("repeat", "monotony"):
            warn = f"{guard}_warn"
            if warn in self.model_fields_set and getattr(self, warn) > getattr(self, f"{guard}_stop"):
                raise ValueError(f"{warn} is above {guard}_stop, so the warning would never come")
        return self
