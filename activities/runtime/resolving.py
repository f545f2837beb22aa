"""An agent as one run has it: with what its functions return in place of the functions."""

import asyncio
import contextlib
import time
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from outlast.agent import Agent
from outlast.base.errors import InvalidInput
from outlast.base.redaction import is_distinctive
from outlast.base.text import clip
from outlast.core.protocol.outcomes import Error
from outlast.models import ModelSettings, warm_up
from outlast.models.hosted import HostedModel, keys_of
from outlast.toolkit.logs import redacted_logs
from outlast.toolkit.threads import call_function
from outlast.toolkit.toolset import Toolset

from .errors import Outage
from .resolved import Resolved
from .run import RunContext

SECONDS = 30
_FRESH_SECONDS = 60


async def resolve(run: RunContext, *, for_model: bool = False) -> Agent:
    """The functions run before each model call, and the calls in its reply use those results for a minute.

    Raises `Outage` if one fails.
    """
    if not run.agent.functions:
        return run.agent
    last, redactor, now = run.worker.resolved.get(run.key), run.redactor, time.monotonic()
    if last and not for_model and last.turn >= run.turns and now - last.at < _FRESH_SECONDS:
        return last.agent
    with redacted_logs(redactor):
        results = {name: await _call(run, name) for name in run.agent.functions}
    if last and last.results == results:
        agent = last.agent
    else:
        # Making tools from plain functions is slow.
        same = (
            {"tools": last.agent.tools} if last and last.results.get("tools") == results.get("tools") else {}
        )
        try:
            agent = await call_function(_build, run, results | same)
        except Exception as error:
            why = redactor.problem(str(error))
            raise _outage(f'A function of agent "{run.agent.name}" gave what cannot be used. {why}') from None
        redactor = run.worker.redactor.also(filter(is_distinctive, keys_of(agent.models)))
    run.worker.resolved.keep(run.key, Resolved(agent, results, redactor, run.turns + for_model, now))
    return agent


async def _call(run: RunContext, name: str) -> Any:
    ctx, whose = run.tool_context(), f'The {name} function of agent "{run.agent.name}"'
    task = asyncio.ensure_future(call_function(run.agent.functions[name], ctx))
    try:
        result = await run.worker.steps.within(task, SECONDS)
    except Exception as error:
        how = f"raised {ctx.redactor.describe(error)}" if task.done() else f"took more than {SECONDS} s."
        raise _outage(f"{whose} {how}") from None
    # A lone function that it returns is a tool.
    return [_copied(result)] if name == "tools" else result


def _copied(tools: object) -> object:
    """A copy shows when a function changes one of its collections in place."""
    if isinstance(tools, Collection) and not (isinstance(tools, str | Toolset) or callable(tools)):
        return [_copied(each) for each in tools]
    return tools


def _build(run: RunContext, results: dict[str, Any]) -> Agent:
    agent = replace(run.agent, **results)
    if agent.functions:
        raise InvalidInput(f"Its {min(agent.functions)} function returned a function.")
    if agent.needs_workspace and run.workspace is None:
        raise InvalidInput(agent.needs_workspace)
    own = run.agent.settings.base_url if isinstance(run.agent.settings, ModelSettings) else None
    for model in agent.models if results.keys() & {"model", "settings"} else ():
        given = model.settings if isinstance(model, HostedModel) else ModelSettings()
        if given.base_url not in (None, own) and not (given.api_key or given.api_key_env):
            raise InvalidInput(
                "Give api_key or api_key_env with the base_url, or it would be sent the worker's own key."
            )
    # The model call reports the same fault.
    with contextlib.suppress(Exception):
        warm_up(agent.models)
    return agent


def _outage(message: str) -> Outage:
    return Outage(Error(kind="agent_function", message=clip(message, 4000)))
