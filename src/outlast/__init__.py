"""Outlast runs AI agents that can be left alone for days."""

from importlib import import_module
from typing import TYPE_CHECKING

from .local import local

if TYPE_CHECKING:
    from .agent import Agent
    from .client import OpenRequest, Run, Runs
    from .core.budget import Budget
    from .core.errors import (
        InvalidInput,
        NotReady,
        OutlastError,
        RunEnded,
        RunExists,
        RunLive,
        RunNotFound,
        ToolError,
    )
    from .core.guards.settings import Guards
    from .core.media import Image, Media
    from .core.outcomes import BudgetExhausted, Cancelled, Done, Failed, RunResult, Stuck, Verdict
    from .core.policy import Policy
    from .core.rules import Rule
    from .core.usage import Prices, Usage
    from .models import ModelSettings
    from .plugin import OutlastPlugin
    from .store import Store
    from .toolkit.context import ToolContext
    from .toolkit.tool import Tool, tool

# Names load on first use, so that `outlast --help` does not wait for Temporal and SQLAlchemy.
_MODULES = {
    "agent": ("Agent",),
    "client": ("OpenRequest", "Run", "Runs"),
    "core.budget": ("Budget",),
    "core.errors": (
        "InvalidInput",
        "NotReady",
        "OutlastError",
        "RunEnded",
        "RunExists",
        "RunLive",
        "RunNotFound",
        "ToolError",
    ),
    "core.guards.settings": ("Guards",),
    "core.media": ("Image", "Media"),
    "core.outcomes": ("BudgetExhausted", "Cancelled", "Done", "Failed", "RunResult", "Stuck", "Verdict"),
    "core.policy": ("Policy",),
    "core.rules": ("Rule",),
    "core.usage": ("Prices", "Usage"),
    "models": ("ModelSettings",),
    "plugin": ("OutlastPlugin",),
    "store": ("Store",),
    "toolkit.context": ("ToolContext",),
    "toolkit.tool": ("Tool", "tool"),
}
_SUBPACKAGES = ("checks", "models", "toolkit")

__all__ = [
    "Agent",
    "Budget",
    "BudgetExhausted",
    "Cancelled",
    "Done",
    "Failed",
    "Guards",
    "Image",
    "InvalidInput",
    "Media",
    "ModelSettings",
    "NotReady",
    "OpenRequest",
    "OutlastError",
    "OutlastPlugin",
    "Policy",
    "Prices",
    "Rule",
    "Run",
    "RunEnded",
    "RunExists",
    "RunLive",
    "RunNotFound",
    "RunResult",
    "Runs",
    "Store",
    "Stuck",
    "Tool",
    "ToolContext",
    "ToolError",
    "Usage",
    "Verdict",
    "local",
    "tool",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES:
            return import_module(f"{__name__}.{name}")
        for module, names in _MODULES.items():
            if name in names:
                globals()[name] = value = getattr(import_module(f"{__name__}.{module}"), name)
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
