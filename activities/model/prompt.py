"""What is sent to the model for a turn and for the forced answer."""

from collections.abc import Iterator
from datetime import date

from outlast.activities.runtime.toolboxes import Toolbox
from outlast.core.context.messages import Prompt
from outlast.core.log import entries as e
from outlast.core.log.state import RunState
from outlast.core.policy.gate import PLAN_TOOL
from outlast.core.protocol.steps import WITHDRAW_TOOL
from outlast.store.journal import Transaction
from outlast.toolkit.withdrawing import withdraw_call

from .billing import Models
from .call import ModelRequest
from .compaction import Fit

_FORCED_FULL = 0.85
_PLAN_FIRST = (
    f"Read what you need, then put your plan to a person with {PLAN_TOOL}. "
    "Nothing that changes anything will run until they approve it."
)


class Prompts:
    """Builds a step's prompt from the state in its transaction. It tells the model of a new date first."""

    def __init__(self, tx: Transaction, models: Models, toolbox: Toolbox, system_prompt: str) -> None:
        # A conversation has that tool from its start, so its cached prefix holds when a call first waits.
        converses = tx.state.first.message_id or tx.state.counts["open_calls"]
        catalog = models.run_context(tx.state).catalog(models.agent, toolbox)
        self._tools = [
            spec for spec in catalog.specs(tx.state.loaded_tools) if converses or spec.name != WITHDRAW_TOOL
        ]
        if tx.state.counts["open_calls"] and WITHDRAW_TOOL not in catalog.offered:
            self._tools.append(withdraw_call.spec)
        self._loads_tools = bool(catalog.on_demand)
        self._state, self._models = tx.state, models
        if tx.state.today != tx.now.date():
            tx.append(e.Noticed(guard="date", text=_date_notice(tx.now.date())))
        # The date in the instructions never changes, so the cached prefix holds.
        began = tx.state.first.today
        dated = f"{_date_notice(began)} A notice will say when it changes." if began else ""
        plan = _PLAN_FIRST if models.agent.plan_first and tx.state.plan != "approved" else ""
        self._instructions = "\n\n".join(filter(None, [system_prompt, plan, dated]))

    def fit(self) -> Fit:
        preamble = len(self._instructions.encode()) + sum(spec.size for spec in self._tools)
        return Fit.of(self._state, self._models.window(self._state), preamble)

    def for_turn(self) -> ModelRequest:
        state, typed = self._state, self._models.agent.answer_type
        prompt = Prompt(
            instructions=self._instructions,
            messages=state.transcript.view(),
            tools=self._tools,
            loads_tools=self._loads_tools,
            output_schema=typed.schema if typed else None,
            schema_over_tools=_needs_the_schema(state),
        )
        return ModelRequest(
            purpose="turn", prompt=prompt, prompt_tokens=self.fit().tokens, growth=state.transcript.growth()
        )

    def for_forced_answer(self, seconds: float) -> Iterator[ModelRequest]:
        """The whole prompt, then ever smaller ones, in case the budget cannot pay."""
        fit = self.fit()
        # No turn follows, so this prompt may fill more of the window than a turn's.
        goal = fit.marks()[1] if fit.window and fit.tokens > fit.window * _FORCED_FULL else None
        for share in (1, 0.7, 0.5, 0.3, 0.15, 0.05):
            messages, tokens = self._state.transcript.view(), fit.tokens
            if squeeze := None if share == 1 and not goal else fit.squeezed((goal or fit.size) * share):
                tokens = fit.tokens_of(messages := squeeze.apply(messages))
            prompt = Prompt(
                instructions=self._instructions,
                messages=messages,
                tools=self._tools,
                loads_tools=self._loads_tools,
                forbid_tools=True,
            )
            yield ModelRequest(
                purpose="forced_answer", prompt=prompt, prompt_tokens=tokens, squeeze=squeeze, seconds=seconds
            )


def _date_notice(today: date) -> str:
    return f"Today's date is {today:%A}, {today} (UTC)."


def _needs_the_schema(state: RunState) -> bool:
    """Whether the model has just given an answer of the wrong type.

    One that has called no tool keeps its tools for one more try, or it would have to make the answer up.
    """
    misfits = state.segment.misfits
    return misfits > 1 or (misfits > 0 and state.counts["tools_called"] > 0)
