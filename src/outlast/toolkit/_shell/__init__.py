"""The shell: judging a command line, and running it in a sandbox."""

from .judging import command_intent
from .running import Completed, run_command
from .sandbox import Sandbox
from .tools import shell

__all__ = ["Completed", "Sandbox", "command_intent", "run_command", "shell"]
