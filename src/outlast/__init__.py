"""Outlast runs AI agents that can be left alone for days."""

from typing import TYPE_CHECKING

from .base.lazy import lazy_names
from .local import local

# Names load on first use, so that `outlast --help` does not wait for Temporal and SQLAlchemy.
if TYPE_CHECKING:
    from .agent import Agent
    from .base.errors import (
        InDoubt,
        InvalidInput,
        NotReady,
        OutlastError,
        RunEnded,
        RunExists,
        RunLive,
        RunNotFound,
        ToolError,
        Unconfirmed,
    )
    from .base.media import Image, Media
    from .child import ChildRun, run_agent, start_agent
    from .client import Answer, OpenRequest, Run, Runs
    from .core.guards.settings import Guards
    from .core.policy.approvers import Approval
    from .core.policy.policy import Policy
    from .core.policy.rules import Rule
    from .core.protocol.chat import Message
    from .core.protocol.outcomes import BudgetExhausted, Cancelled, Done, Failed, RunResult, Stuck, Verdict
    from .core.spending.budget import Budget
    from .core.spending.caps import Cap
    from .core.spending.usage import Prices, Usage
    from .evaluation import evaluate
    from .hooks import Blocked
    from .models import ModelSettings
    from .plugin import OutlastPlugin
    from .store import Store
    from .toolkit.context import ToolContext
    from .toolkit.tool import Tool, activity_tool, tool
    from .webhook import Webhook

__all__ = [
    "Agent",
    "Answer",
    "Approval",
    "Blocked",
    "Budget",
    "BudgetExhausted",
    "Cancelled",
    "Cap",
    "ChildRun",
    "Done",
    "Failed",
    "Guards",
    "Image",
    "InDoubt",
    "InvalidInput",
    "Media",
    "Message",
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
    "Unconfirmed",
    "Usage",
    "Verdict",
    "Webhook",
    "activity_tool",
    "evaluate",
    "local",
    "run_agent",
    "start_agent",
    "tool",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(
        globals(), subpackages=("checks", "evaluation", "hooks", "models", "testing", "toolkit", "ui")
    )

    def __dir__() -> list[str]:
        return __all__
