"""What a repository tells the agents that work in it: its AGENTS.md and its skills."""

from .tools import project

__all__ = ["project"]
