"""Starting, watching and directing runs from Python."""

from outlast.checkpoints.reviewing import Diff, FileDiff
from outlast.checkpoints.undoing import Undo

from .events import Event, TextDelta, TextReset, ToolOutput
from .replies import Answer
from .requests import OpenRequest
from .run import Run
from .runs import Runs

__all__ = [
    "Answer",
    "Diff",
    "Event",
    "FileDiff",
    "OpenRequest",
    "Run",
    "Runs",
    "TextDelta",
    "TextReset",
    "ToolOutput",
    "Undo",
]
