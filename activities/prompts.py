"""What is sent to the model for a turn and for the forced answer."""

from collections.abc import Iterator, Sequence

from outlast.agent import Agent
from outlast.core.messages import Message, Prompt, ToolSpec
from outlast.core.outcomes import StopCause
from outlast.models import Model

from .billing import OUTPUT_TOKENS, Order
from .context import Fit

FORCED_SECONDS = 60
_FORCED_FULL = 0.85

_RAN_OUT: dict[StopCause, str] = {
    "max_turns": "The run has used all its turns.",
    "token_budget": "The run has used its token budget.",
    "cost_budget": "The run has used its cost budget.",
    "deadline": "The run has reached its deadline.",
    "monotony": "The run is being stopped for using one tool over and over.",
}


def forced_notice(cause: StopCause) -> str:
    return (
        f"{_RAN_OUT[cause]} You cannot call tools any more. Give your final answer now from what you know, "
        "and say plainly what is unfinished or unchecked."
    )


def preamble_size(agent: Agent, tools: Sequence[ToolSpec]) -> int:
    return len(agent.system_prompt.encode()) + sum(spec.size for spec in tools)


def orders(
    agent: Agent, model: Model, tools: Sequence[ToolSpec], fit: Fit, *, forced: bool
) -> Iterator[Order]:
    """The call to make. For the forced answer, ever smaller ones follow, in case the budget cannot pay."""

    def order(messages: Sequence[Message], tokens: int) -> Order:
        prompt = Prompt(
            instructions=agent.system_prompt,
            messages=messages,
            tools=tools,
            forbid_tools=forced,
            max_output_tokens=agent.settings.max_output_tokens or _reply_room(fit.window, tokens),
        )
        return Order(
            purpose="forced_answer" if forced else "turn",
            model=model,
            prompt=prompt,
            prompt_tokens=tokens,
            window=fit.window,
            growth=fit.state.transcript.growth(),
            seconds=FORCED_SECONDS if forced else None,
        )

    # No turn follows the forced answer, so its prompt may fill more of the window than a turn's.
    goal = fit.marks()[1] if forced and fit.window and fit.tokens > fit.window * _FORCED_FULL else None
    yield order(*fit.squeezed(goal)) if goal else order(fit.state.transcript.view(), fit.tokens)
    for share in (0.7, 0.5, 0.3, 0.15, 0.05) if forced else ():
        yield order(*fit.squeezed((goal or fit.size) * share))


def _reply_room(window: int | None, tokens: int) -> int | None:
    """Many servers refuse a prompt that leaves no room for the longest reply allowed."""
    if window is None:
        return None
    room = max(min(window // 4, window - tokens), window // 16, 1)
    return room if room < OUTPUT_TOKENS else None
