"""An agent: a model, tools and limits. It is data to the one workflow that runs every agent."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import Any, TypeAlias

from .base.errors import InvalidInput
from .checks import Check
from .core.guards.settings import Guards
from .core.policy.policy import Policy
from .core.replies.answers import AnswerType
from .core.spending.budget import Budget
from .core.spending.caps import Cap, as_caps
from .hooks import as_hooks
from .models import Model, ModelSettings, with_fallbacks
from .toolkit import people
from .toolkit.context import ToolContext
from .toolkit.delegating import delegate_to, hand_off_to
from .toolkit.reading import read_result
from .toolkit.tool import Tool, tool
from .toolkit.toolset import Toolset
from .toolkit.withdrawing import withdraw_call

ToolItem: TypeAlias = Callable[..., Any] | Toolset | Iterable["ToolItem"]


@dataclass(frozen=True, eq=False)
class Agent:
    """What a worker serves and a run names.

    Attributes:
        model: `provider:name`, or your own `Model`.
        tools: Tools, plain functions, and groups such as `files()`.
        caps: Allowances that its runs, and their sub-agents, share with all runs that have the same label.
        workspace: The folder that the run works in, or an idempotent function that takes the run's
            `ToolContext`, prepares a folder and returns it.
        checks: What must hold when the model stops: `Check`s and plain functions.
        output: The type of the answer, such as a pydantic model.
        subagents: The agents that it can hand tasks to. A name stands for another agent on the worker.
        handoffs: The agents that can take its conversation over, given in the same way.
        description: What the model of a parent, or of an agent that can hand off to it, is told about it.
        hooks: Objects with any of the methods of `outlast.hooks.Hooks`. They run in this order.
        plan_first: Only reads run until a person approves the model's plan.
        context_window: The model's window in tokens. Unset: the known one.
    """

    name: str
    _: KW_ONLY
    model: str | Model
    instructions: str = ""
    tools: Iterable[ToolItem] = ()
    policy: Policy = field(default_factory=Policy)
    budget: Budget = field(default_factory=Budget)
    caps: Sequence[Cap] = ()
    workspace: str | os.PathLike[str] | Callable[[ToolContext], Any] | None = None
    checks: Iterable[Check | Callable[..., Any]] = ()
    output: Any = None
    subagents: Iterable["Agent | str"] = ()
    handoffs: Iterable["Agent | str"] = ()
    description: str = ""
    guards: Guards = field(default_factory=Guards)
    hooks: Sequence[object] = ()
    plan_first: bool = False
    context_window: int | None = None
    settings: ModelSettings = field(default_factory=ModelSettings)

    def __post_init__(self) -> None:
        if (
            not isinstance(self.name, str)
            or not (self.name.strip() and self.name.isprintable())
            or self.name[64:]
        ):
            raise InvalidInput(f"An agent's name is 1 to 64 printable characters, not {self.name!r}.")
        for name, kind in (
            ("policy", Policy),
            ("budget", Budget),
            ("guards", Guards),
            ("settings", ModelSettings),
            ("instructions", str),
        ):
            if not isinstance(getattr(self, name), kind):
                raise InvalidInput(f'Agent "{self.name}" needs a {kind.__name__} as its {name}.')
        if self.context_window is not None and self.context_window <= 0:
            raise InvalidInput(f'Agent "{self.name}" needs a context_window above zero.')
        object.__setattr__(self, "tools", tuple(self._flatten(self.tools)))
        object.__setattr__(self, "caps", as_caps(self.caps, self.name))
        object.__setattr__(self, "hooks", as_hooks(self.hooks, self.name))
        if self.workspace is not None and not callable(self.workspace):
            object.__setattr__(self, "workspace", Path(self.workspace).expanduser().absolute())
        checks = [self.checks] if isinstance(self.checks, Check) or callable(self.checks) else self.checks
        object.__setattr__(self, "checks", tuple(checks))
        for name in ("subagents", "handoffs"):
            given = getattr(self, name)
            object.__setattr__(self, name, (given,) if isinstance(given, Agent | str) else tuple(given))
            if not all(isinstance(each, Agent | str) for each in getattr(self, name)):
                raise InvalidInput(f'Agent "{self.name}" needs Agents or their names as its {name}.')
        _ = self.models, self.system_prompt, self.needs_workspace

    @cached_property
    def needs_workspace(self) -> str | None:
        """Why it cannot run with no workspace. As a sub-agent it can use its parent's."""
        users = [f'tool "{item.name}"' for item in self.toolbox.values() if item.needs_workspace]
        users += [
            f'check "{check.name}"'
            for check in self.all_checks
            if check.needs_workspace or check.seal or check.seal_existing
        ]
        return f'Agent "{self.name}" has the {users[0]}, so give it a workspace.' if users else None

    @cached_property
    def system_prompt(self) -> str:
        has_tools = bool(self.tools or self.subagents or self.handoffs)
        typed = self.answer_type.instructions(has_tools=has_tools) if self.answer_type else ""
        return "\n\n".join(filter(None, [self.instructions, typed]))

    @cached_property
    def answer_type(self) -> AnswerType | None:
        return None if self.output in (None, str) else AnswerType(self.output)

    @cached_property
    def all_checks(self) -> tuple[Check, ...]:
        return tuple(check if isinstance(check, Check) else Check(check) for check in self.checks)

    @cached_property
    def seals(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(seal for check in self.all_checks for seal in (*check.seal, *check.seal_existing))
        )

    @cached_property
    def models(self) -> tuple[Model, ...]:
        """The model, and then its fallbacks."""
        return with_fallbacks(self.model, self.settings)

    @cached_property
    def toolsets(self) -> tuple[Toolset, ...]:
        return tuple(item for item in self.tools if isinstance(item, Toolset))

    @cached_property
    def toolbox(self) -> dict[str, Tool[..., Any]]:
        """The tools by name, but for those of `toolsets`."""
        found: dict[str, Tool[..., Any]] = {}
        own = [
            *self.tools,
            *starmap(delegate_to, named(self.subagents)),
            *starmap(hand_off_to, named(self.handoffs)),
        ]
        planning = [people.PROPOSE_PLAN] * self.plan_first
        for item in self._flatten(
            [own, [read_result] * bool(own), planning, [withdraw_call] * bool(own or planning)]
        ):
            if isinstance(item, Tool) and found.setdefault(item.name, item) is not item:
                raise InvalidInput(f'Agent "{self.name}" has two tools named "{item.name}". Rename one.')
        # Tools may share a companion. It gives their results, so it is untrusted if any of them is.
        for owner in list(found.values()):
            for each in owner.companions:
                first = found.setdefault(each.name, each)
                if owner.untrusted and not first.untrusted:
                    found[each.name] = first.replace(untrusted=True)
        return found

    def _flatten(self, item: ToolItem) -> Iterator[Tool[..., Any] | Toolset]:
        if isinstance(item, Tool | Toolset):
            yield item
        elif callable(item):
            if getattr(item, "__module__", "").startswith("outlast.toolkit"):
                raise InvalidInput(
                    f'Agent "{self.name}" needs {item.__name__}() among its tools, with brackets.'
                )
            yield tool(item)
        elif isinstance(item, Iterable) and not isinstance(item, str):
            for inner in item:
                yield from self._flatten(inner)
        else:
            raise InvalidInput(f'Agent "{self.name}" has {item!r} among its tools, which is not a tool.')


def named(agents: Iterable[Agent | str]) -> list[tuple[str, str]]:
    """The name and description of each."""
    return [(each, "") if isinstance(each, str) else (each.name, each.description) for each in agents]
