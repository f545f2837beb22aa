"""Judging and running a shell command from a tool or check of your own."""

from ._shell import Sandbox, command_intent, run_command

__all__ = ["Sandbox", "command_intent", "run_command"]
