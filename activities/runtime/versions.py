"""Which version of an agent a worker serves.

The digest is of the agent as it is written, so that it is the same for every caller and on every day.
"""

import inspect
import json
from collections.abc import Callable
from functools import partial
from typing import Any

from outlast.agent import Agent
from outlast.base.text import digest
from outlast.models import ModelSettings
from outlast.models.recorded import recordable

_LENGTH = 8


def version_of(agent: Agent) -> str:
    """Its digest, after its `version` and a plus sign if it has one."""
    settings = getattr(agent.model, "settings", None)
    declared = {
        "instructions": agent.system_prompt,
        "tools": [each.spec.as_json for each in agent.toolbox.values()],
        "tool_instructions": [_source(each.instructions) for each in agent.toolbox.values()],
        "toolsets": [getattr(each, "name", type(each).__name__) for each in agent.toolsets],
        "keep_loaded": agent.keep_loaded,
        "settings": [
            [recordable(each), each.max_output_tokens]
            for each in (agent.model_settings, settings)
            if isinstance(each, ModelSettings)
        ],
        "functions": {name: _source(each) for name, each in agent.functions.items() if name != "model"},
    }
    return "+".join(filter(None, [agent.version, digest(json.dumps(declared))[:_LENGTH]]))


def _source(given: Callable[..., Any] | str | None) -> str | None:
    """A function counts by its own source, or by its name where that cannot be read."""
    while isinstance(given, partial):
        given = given.func
    if not callable(given):
        return given
    written = given if inspect.isroutine(given) else type(given)
    try:
        return inspect.getsource(written)
    except (OSError, TypeError, SyntaxError):
        return written.__qualname__
