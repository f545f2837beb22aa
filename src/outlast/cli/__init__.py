"""The `outlast` command. Modules in `commands` load at start-up, so they import anything heavy late."""

from .app import main

__all__ = ["main"]
