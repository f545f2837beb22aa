"""The system prompt: the agent's own instructions, and then those that its tools bring.

What a tool brings is read once and put on record. So it is the same at each turn and on each worker, and
nothing that the run does to its files can change it.
"""

from dataclasses import replace
from typing import Any

from outlast.activities.runtime.errors import Outage
from outlast.activities.runtime.run import RunContext
from outlast.activities.runtime.toolboxes import Toolbox
from outlast.base.text import clip, head_and_tail, scrub
from outlast.core.log import entries as e
from outlast.core.log.transcript import BYTES_A_TOKEN
from outlast.core.protocol.outcomes import Error
from outlast.hooks import HookCall
from outlast.store.journal import Transaction
from outlast.toolkit.threads import call_function
from outlast.toolkit.tool import Tool

from .step import ModelStep

# Compaction cannot shrink instructions, so one tool's must leave the window room for the work.
_SHARE_OF_WINDOW = 0.25


async def system_prompt(step: ModelStep, toolbox: Toolbox, *, read_new: bool = True) -> str:
    """With `read_new`, it runs the code of tools that have nothing on record, and may raise `Outage`."""
    attempt, names = step.attempt, [name for name, tool in toolbox.items() if tool.instructions]
    known = await attempt.peek(lambda state: dict(state.tool_instructions)) if names else {}
    if new := [toolbox[name] for name in names if name not in known]:
        known = await _record(step, new if read_new else [])
    return "\n\n".join(filter(None, [step.models.agent.system_prompt, *map(known.get, names)]))


async def _record(step: ModelStep, tools: list[Tool[..., Any]]) -> dict[str, str]:
    """All that is on record afterwards. Where another attempt came first, its text stands."""
    attempt = step.attempt
    run, window = await attempt.transact(
        lambda tx: (
            replace(step.models.run_context(tx.state), context=step.models.context),
            step.models.window(tx.state),
        )
    )
    entries = [await _read(tool, run, window) for tool in tools]

    def record(tx: Transaction) -> dict[str, str]:
        for entry in entries:
            if attempt.current(tx.state) and entry.tool not in tx.state.tool_instructions:
                tx.append(entry)
        return dict(tx.state.tool_instructions)

    return await attempt.transact(record)


async def _read(tool: Tool[..., Any], run: RunContext, window: int | None) -> e.Instructed:
    source, redactor = tool.instructions, run.redactor
    try:
        text = await call_function(source, run.tool_context()) if callable(source) else source
        text = redactor.result(scrub(text or ""))
    except Exception as error:
        message = f'The instructions of tool "{tool.name}" could not be read: {redactor.describe(error)}'
        raise Outage(Error(kind="toolset", message=clip(message, 4000))) from None
    text = await run.hooks.shown(run.tool_context(), HookCall(tool.name, {}, 0), text)
    if window:
        text = head_and_tail(text, int(window * _SHARE_OF_WINDOW * BYTES_A_TOKEN))
    return e.Instructed(tool=tool.name, text=text, private=bool(text) and callable(source) and tool.private)
