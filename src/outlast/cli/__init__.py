"""The `outlast` command. Modules in `commands` load at start-up, so they import nothing heavy."""

from .app import main

__all__ = ["main"]
