"""An agent: a model, tools and limits. It is data to the one workflow that runs every agent."""

import inspect
import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from functools import cached_property
from itertools import starmap
from pathlib import Path
from typing import Any, Generic, TypeAlias, TypeVar, cast

from typing_extensions import TypeForm

from .base.errors import InvalidInput
from .base.text import scrub
from .checks import Check
from .core.guards.settings import Guards
from .core.policy.policy import Policy
from .core.protocol.outcomes import Output
from .core.replies.answers import AnswerType
from .core.spending.budget import Budget
from .core.spending.caps import Cap, as_caps
from .hooks import EVENTS, as_hooks
from .models import Model, ModelSettings, resolve, with_fallbacks
from .models.protocol import is_model
from .toolkit import people
from .toolkit.context import Deps, ToolContext
from .toolkit.delegating import delegate_to, hand_off_to
from .toolkit.items import ToolItem, check_gives_tools, flatten
from .toolkit.reading import read_result
from .toolkit.tool import Tool
from .toolkit.toolset import Toolset
from .toolkit.withdrawing import withdraw_call

T = TypeVar("T")
D = TypeVar("D")
FromContext: TypeAlias = Callable[[ToolContext[D]], T | Awaitable[T]]
_VERSION = re.compile(r"[\w.+:/-]{1,64}")


@dataclass(frozen=True, eq=False)
class Agent(Generic[Deps, Output]):
    """What a worker serves and a run names.

    `model`, `instructions`, `tools` and `settings` may each be a sync or async function that takes the run's
    `ToolContext` and returns the value. The worker calls it before each model call.

    Attributes:
        model: `provider:name`, or your own `Model`.
        tools: Tools, plain functions, and groups such as `files()`.
        keep_loaded: The tools that the model sees without a search, however many there are. In a name, `*`
            matches anything, so `["*"]` turns the search off.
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
        version: Your name for this version. Runs record it with a digest of the prompt, tools and settings.
    """

    name: str
    _: KW_ONLY
    model: str | Model | FromContext[Deps, str | Model]
    instructions: str | FromContext[Deps, str] = ""
    tools: Iterable[ToolItem] | FromContext[Deps, Iterable[ToolItem]] = ()
    keep_loaded: Sequence[str] = ()
    policy: Policy = field(default_factory=Policy)
    budget: Budget = field(default_factory=Budget)
    caps: Sequence[Cap] = ()
    workspace: str | os.PathLike[str] | Callable[[ToolContext[Deps]], Any] | None = None
    checks: Iterable[Check | Callable[..., Any]] = ()
    output: TypeForm[Output] | None = None
    subagents: Iterable["Agent | str"] = ()
    handoffs: Iterable["Agent | str"] = ()
    description: str = ""
    guards: Guards = field(default_factory=Guards)
    hooks: Sequence[object] = ()
    plan_first: bool = False
    context_window: int | None = None
    settings: ModelSettings | FromContext[Deps, ModelSettings] = field(default_factory=ModelSettings)
    version: str | None = None
    # The fields as they were first given. `dataclasses.replace` hands them on to a copy.
    _original: Mapping[str, Any] | None = field(default=None, repr=False)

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
            if not isinstance(getattr(self, name), kind) and name not in self.functions:
                raise InvalidInput(f'Agent "{self.name}" needs a {kind.__name__} as its {name}.')
        if self.version is not None and not (
            isinstance(self.version, str) and _VERSION.fullmatch(self.version)
        ):
            raise InvalidInput(
                f'Agent "{self.name}" needs text such as "2.1" as its version: '
                "1 to 64 letters, digits and any of . _ - + : /"
            )
        if self.context_window is not None and self.context_window <= 0:
            raise InvalidInput(f'Agent "{self.name}" needs a context_window above zero.')
        if "tools" in self.functions:
            check_gives_tools(self.functions["tools"], self.name)
        else:
            object.__setattr__(self, "tools", tuple(flatten(self.tools, self.name)))
        kept = (self.keep_loaded,) if isinstance(self.keep_loaded, str) else self.keep_loaded
        if not isinstance(kept, Sequence) or not all(isinstance(each, str) for each in kept):
            raise InvalidInput(f'Agent "{self.name}" needs the names of tools as its keep_loaded.')
        object.__setattr__(self, "keep_loaded", tuple(kept))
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
        if self._original is None or self._original["name"] != self.name:
            given = {each.name: getattr(self, each.name) for each in fields(self) if each.repr}
            object.__setattr__(self, "_original", given)
        _ = self.models, self.system_prompt, self.needs_workspace
        if "settings" in self.functions and isinstance(self.model, str):
            resolve(self.model)

    @cached_property
    def functions(self) -> dict[str, Callable[..., Any]]:
        """The fields that are functions of the context. A run uses a copy that has their results instead."""
        given = {name: getattr(self, name) for name in ("model", "settings", "instructions", "tools")}
        return {
            name: value
            for name, value in given.items()
            if callable(value) and not (isinstance(value, Tool | Toolset | Iterable) or is_model(value))
        }

    @cached_property
    def hook_events(self) -> frozenset[str]:
        """The events that it has a hook for."""
        return frozenset(event for event in EVENTS for hook in self.hooks if hasattr(hook, event))

    @cached_property
    def changed(self) -> tuple[str, ...]:
        """The fields in which it differs from the agent of the same name that it is a copy of."""
        return tuple(name for name, value in (self._original or {}).items() if getattr(self, name) != value)

    @cached_property
    def overrides(self) -> tuple[str, ...]:
        """The changed fields that a worker's agent must have changed too, or it is not this one.

        A copy that a module defines has none, since the worker may have a later version of that module.
        """
        modules = [each for name, each in sys.modules.copy().items() if self.changed and name != "__main__"]
        names = (vars(module).copy() for module in modules if inspect.ismodule(module))
        return () if any(value is self for each in names for value in each.values()) else self.changed

    def differences(self, other: "Agent") -> list[str]:
        """The fields in which two agents surely differ. Code that is built twice gives unequal functions."""
        pairs = ((name, getattr(self, name), getattr(other, name)) for name in self._original or ())
        copied = self._original is other._original
        return [name for name, a, b in pairs if (copied or type(a) is type(b) is str) and a != b]

    @cached_property
    def model_name(self) -> str | None:
        """None when a function chooses the model."""
        return None if "model" in self.functions else resolve(cast(str | Model, self.model)).name

    @cached_property
    def model_settings(self) -> ModelSettings:
        return self.settings if isinstance(self.settings, ModelSettings) else ModelSettings()

    @cached_property
    def tool_items(self) -> tuple[Tool[..., Any] | Toolset, ...]:
        """There are none while a function has yet to give them."""
        return self.tools if isinstance(self.tools, tuple) else ()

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
        return "\n\n".join(
            filter(None, [scrub(self.instructions) if isinstance(self.instructions, str) else "", typed])
        )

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
        """The model, and then its fallbacks. There are none while a function has yet to choose them."""
        if self.functions.keys() & {"model", "settings"}:
            return ()
        return with_fallbacks(cast(str | Model, self.model), self.model_settings)

    @cached_property
    def toolsets(self) -> tuple[Toolset, ...]:
        return tuple(item for item in self.tool_items if isinstance(item, Toolset))

    @cached_property
    def toolbox(self) -> dict[str, Tool[..., Any]]:
        """The tools by name, but for those of `toolsets`."""
        found: dict[str, Tool[..., Any]] = {}
        own = [
            *self.tool_items,
            *starmap(delegate_to, named(self.subagents)),
            *starmap(hand_off_to, named(self.handoffs)),
        ]
        planning = [people.PROPOSE_PLAN] * self.plan_first
        for item in flatten(
            [own, [read_result] * bool(own), planning, [withdraw_call] * bool(own or planning)], self.name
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


def named(agents: Iterable[Agent | str]) -> list[tuple[str, str]]:
    """The name and description of each."""
    return [(each, "") if isinstance(each, str) else (each.name, each.description) for each in agents]
