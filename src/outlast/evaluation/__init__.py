"""Trying today's agent on recorded runs. The record answers its calls and requests, so no tool acts."""

from .recording import RecordedCall, Recording
from .report import Comparison, Divergence, Figures, Report, Score, Totals
from .runner import evaluate
from .scoring import Scorer

__all__ = [
    "Comparison",
    "Divergence",
    "Figures",
    "RecordedCall",
    "Recording",
    "Report",
    "Score",
    "Scorer",
    "Totals",
    "evaluate",
]
