"""The demo's agent, and the scripted model that stands in for a real one."""

import asyncio
import json
import re

from outlast.agent import Agent
from outlast.core.budget import Budget
from outlast.core.messages import Call, Prompt, Reply, ResultMessage, UserMessage
from outlast.core.usage import Prices, Usage
from outlast.models import Stream
from outlast.toolkit import files

from ..agents import INSTRUCTIONS
from .project import FILE, Checking, checks

_BUG, _FIX = "(len(numbers) - 1)", "len(numbers)"
_SECONDS_A_WORD = 0.02


class ScriptedModel:
    """It keeps no state and answers from the transcript, so any worker can take the next turn."""

    name = "scripted:demo"
    context_window = None

    def prices(self, input_tokens: int) -> Prices:
        return Prices(input=0, output=0)

    async def complete(self, prompt: Prompt, stream: Stream) -> Reply:
        results = [message for message in prompt.messages if isinstance(message, ResultMessage)]
        sent_back = sum(isinstance(message, UserMessage) for message in prompt.messages) > 1
        text, tool, arguments = _next_step(results, sent_back=sent_back)
        stream.begin()
        for word in re.findall(r"\S+\s*", text):
            stream.text(word)
            await asyncio.sleep(_SECONDS_A_WORD)
        if tool is None or prompt.forbid_tools:
            return Reply(text=text, usage=Usage())
        call = Call(id=f"call_{len(results)}", name=tool, arguments=json.dumps(arguments))
        return Reply(text=text, calls=(call,), usage=Usage(), stop="tool_use")


def _next_step(results: list[ResultMessage], *, sent_back: bool) -> tuple[str, str | None, dict[str, str]]:
    match results:
        case []:
            return "I will read the program first.", "read_file", {"path": FILE}
        case [_] if not sent_back:
            return "The code looks right to me, so the tests pass. Done.", None, {}
        case [source] if _BUG in source.text:
            edit = {"path": FILE, "old_text": _BUG, "new_text": _FIX}
            return "I was wrong: it divides by one less than the count. I will fix that.", "edit_file", edit
        case [_, edited] if not edited.is_error:
            return f"Fixed: {FILE} now divides the sum by the count.", None, {}
    return f"I have left {FILE} as it is. {results[-1].text}", None, {}


def repairer(workspace: str, model: str | None, checking: Checking) -> Agent:
    return Agent(
        "repairer",
        model=ScriptedModel() if model is None else model,
        instructions=INSTRUCTIONS,
        tools=[files()],
        workspace=workspace,
        checks=checks(checking),
        budget=Budget(turns=12),
    )
