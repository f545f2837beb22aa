"""Testing agents: a scripted model, an embedded environment, automatic deciders and real crashes."""

from typing import TYPE_CHECKING

from outlast.base.lazy import lazy_names

# Pytest imports this package in every run, for the plugin, so names load on first use.
if TYPE_CHECKING:
    from .crashes import Crash, after_tool, before_tool, during_model_call, while_waiting
    from .deciders import Decider, approve_all, decider, deny_all
    from .environment import Environment
    from .scripted import ScriptedModel, call, say
    from .session import Session, Trial

__all__ = [
    "Crash",
    "Decider",
    "Environment",
    "ScriptedModel",
    "Session",
    "Trial",
    "after_tool",
    "approve_all",
    "before_tool",
    "call",
    "decider",
    "deny_all",
    "during_model_call",
    "say",
    "while_waiting",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(globals())
