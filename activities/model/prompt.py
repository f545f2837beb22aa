"""What is sent to the model for a turn and for the forced answer."""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime

from outlast.agent import Agent
from outlast.core.context.messages import Message, Prompt, ToolSpec
from outlast.core.log.state import RunState
from outlast.core.protocol.outcomes import StopCause
from outlast.models import Model

from .billing import ModelRequest
from .compaction import Fit

# How long the forced answer may take, and how long past the deadline.
FORCED_SECONDS, OVERTIME_SECONDS = 600, 60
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


def date_notice(today: date) -> str:
    return f"Today's date is {today:%A}, {today} (UTC)."


def instructions_of(agent: Agent, state: RunState) -> str:
    """The date here never changes, so the cached prefix holds. Later dates come as notices."""
    began = state.first.today
    dated = f"{date_notice(began)} A notice will say when it changes." if began else ""
    return "\n\n".join(filter(None, [agent.system_prompt, dated]))


def preamble_size(agent: Agent, state: RunState, tools: Sequence[ToolSpec]) -> int:
    return len(instructions_of(agent, state).encode()) + sum(spec.size for spec in tools)


def orders(
    agent: Agent, model: Model, tools: Sequence[ToolSpec], fit: Fit, *, forced: bool
) -> Iterator[ModelRequest]:
    """The call to make. For the forced answer, ever smaller ones follow, in case the budget cannot pay."""

    def order(messages: Sequence[Message], tokens: int) -> ModelRequest:
        prompt = Prompt(
            instructions=instructions_of(agent, fit.state),
            messages=messages,
            tools=tools,
            forbid_tools=forced,
            output_schema=agent.answer_type.schema if agent.answer_type and not forced else None,
            schema_over_tools=_needs_the_schema(fit.state),
        )
        return ModelRequest(
            purpose="forced_answer" if forced else "turn",
            model=model,
            prompt=prompt,
            prompt_tokens=tokens,
            window=fit.window,
            growth=fit.state.transcript.growth(),
            seconds=_forced_seconds(fit.state) if forced else None,
        )

    # No turn follows the forced answer, so its prompt may fill more of the window than a turn's.
    goal = fit.marks()[1] if forced and fit.window and fit.tokens > fit.window * _FORCED_FULL else None
    yield order(*fit.squeezed(goal)) if goal else order(fit.state.transcript.view(), fit.tokens)
    for share in (0.7, 0.5, 0.3, 0.15, 0.05) if forced else ():
        yield order(*fit.squeezed((goal or fit.size) * share))


def _needs_the_schema(state: RunState) -> bool:
    """Whether the model has just given an answer of the wrong type.

    One that has called no tool keeps its tools for one more try, or it would have to make the answer up.
    """
    misfits = state.segment.misfits
    return misfits > 1 or (misfits > 0 and state.counts["tools_called"] > 0)


def _forced_seconds(state: RunState) -> float:
    deadline = state.segment.started.deadline_at
    left = (deadline - datetime.now(UTC)).total_seconds() if deadline else FORCED_SECONDS
    return min(max(left, 0) + OVERTIME_SECONDS, FORCED_SECONDS)
