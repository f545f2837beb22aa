"""Starting, watching and directing runs from Python."""

from .events import Event, TextDelta, TextReset, ToolOutput
from .replies import Answer
from .requests import OpenRequest
from .run import Run
from .runs import Runs

__all__ = ["Answer", "Event", "OpenRequest", "Run", "Runs", "TextDelta", "TextReset", "ToolOutput"]
