"""The demo's agent, and the scripted model that stands in for a real one."""

from outlast.agent import Agent
from outlast.cli.agents.options import INSTRUCTIONS
from outlast.core.context.messages import Prompt, Reply, ResultMessage, UserMessage
from outlast.core.spending.budget import Budget
from outlast.testing import ScriptedModel, call, say
from outlast.toolkit import files

from .project import FILE, Checking, checks

_BUG, _FIX = "(len(numbers) - 1)", "len(numbers)"
_SECONDS_A_WORD = 0.02


def _next_step(prompt: Prompt) -> Reply:
    results = [message for message in prompt.messages if isinstance(message, ResultMessage)]
    sent_back = sum(isinstance(message, UserMessage) for message in prompt.messages) > 1
    match results:
        case []:
            return say("I will read the program first.", call("read_file", path=FILE))
        case [_] if not sent_back:
            return say("The code looks right to me, so the tests pass. Done.")
        case [source] if _BUG in source.text:
            edit = call("edit_file", path=FILE, old_text=_BUG, new_text=_FIX)
            return say("I was wrong: it divides by one less than the count. I will fix that.", edit)
        case [_, edited] if not edited.is_error:
            return say(f"Fixed: {FILE} now divides the sum by the count.")
    return say(f"I have left {FILE} as it is. {results[-1].text}")


def repairer(workspace: str, model: str | None, checking: Checking) -> Agent:
    return Agent(
        "repairer",
        model=ScriptedModel(then=_next_step, name="scripted:demo", delay=_SECONDS_A_WORD)
        if model is None
        else model,
        instructions=INSTRUCTIONS,
        tools=[files()],
        workspace=workspace,
        checks=checks(checking),
        budget=Budget(turns=12),
    )
