"""The wording of entries, states and endings, for the command line and the console alike.

All of it is plain text, and may hold what a model wrote.
"""

from .endings import describe_ending, describe_state, outcome_of, standing, standing_of, who_cancelled
from .entries import describe_entry, fault_of
from .wording import Display, Tone, count, display, duration, money, spend

__all__ = [
    "Display",
    "Tone",
    "count",
    "describe_ending",
    "describe_entry",
    "describe_state",
    "display",
    "duration",
    "fault_of",
    "money",
    "outcome_of",
    "spend",
    "standing",
    "standing_of",
    "who_cancelled",
]
