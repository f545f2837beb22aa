"""What is sent to the model for each purpose."""

from outlast.agent import Agent
from outlast.core.messages import Prompt
from outlast.core.outcomes import StopCause
from outlast.core.state import RunState
from outlast.models import Model

from .billing import Order

FORCED_SECONDS = 60

_RAN_OUT: dict[StopCause, str] = {
    "max_turns": "The run has used all its turns.",
    "token_budget": "The run has used its token budget.",
    "cost_budget": "The run has used its cost budget.",
    "deadline": "The run has reached its deadline.",
    "monotony": "The run is being stopped for using one tool over and over.",
}


def forced_notice(cause: StopCause) -> str:
    return (
        f"{_RAN_OUT.get(cause, 'The run is being stopped.')} You cannot call tools any more. Give your final "
        "answer now from what you know, and say plainly what is unfinished or unchecked."
    )


def turn_order(agent: Agent, model: Model, state: RunState, *, forced: bool) -> Order:
    tools = [tool.spec for tool in agent.toolbox.values()]
    instructions = agent.system_prompt
    preamble = len(instructions.encode()) + sum(spec.size for spec in tools)
    prompt = Prompt(
        instructions=instructions,
        messages=state.transcript.view(),
        tools=tools,
        forbid_tools=forced,
        max_output_tokens=agent.settings.max_output_tokens,
    )
    return Order(
        purpose="forced_answer" if forced else "turn",
        model=model,
        prompt=prompt,
        prompt_tokens=state.transcript.tokens(preamble),
        window=agent.context_window or model.context_window,
        growth=state.transcript.growth(),
        seconds=FORCED_SECONDS if forced else None,
    )
