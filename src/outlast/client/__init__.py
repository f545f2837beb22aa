"""Starting, watching and directing runs from Python."""

from outlast.checkpoints.reviewing import Diff, FileDiff
from outlast.checkpoints.undoing import Undo

from .events import Event, TextDelta, TextReset
from .requests import OpenRequest
from .run import Run
from .runs import Runs

__all__ = ["Diff", "Event", "FileDiff", "OpenRequest", "Run", "Runs", "TextDelta", "TextReset", "Undo"]
