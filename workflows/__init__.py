"""Deterministic code. It orders a run's steps and keeps its time; the content stays in the store."""

from .agent_run import AgentRun
from .notify import Notify
from .watch import Watch

__all__ = ["AgentRun", "Notify", "Watch"]
