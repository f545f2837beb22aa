"""What model calls and their replies do to a run's state."""

from outlast.core.context.messages import AssistantMessage
from outlast.core.log import entries as e
from outlast.core.log.state import RunState


def apply_model(state: RunState, entry: e.ModelCalled | e.Replied | e.ModelFailed) -> None:
    if isinstance(entry, e.ModelCalled):
        state.segment.open_claim(entry)
        state.prompt_parts.update(entry.setup.parts.values() if entry.setup else ())
        whose = "" if state.agent == state.first.agent else f"{state.agent}@"
        for user in (state, state.segment):
            user.models[entry.model] = user.versions[whose + (entry.version or "unknown")] = None
        return
    claim = state.segment.close_claim(entry)
    state.spend.bill(entry)
    if isinstance(entry, e.ModelFailed):
        if entry.error.kind in e.OVERFLOWS:
            _overflow(state, entry, claim)
    elif entry.purpose in e.SPOKEN:
        state.turns += entry.purpose == "turn"
        _hear_model(state, entry)


def _overflow(state: RunState, entry: e.ModelFailed, claim: e.ModelCalled) -> None:
    state.counts["context_overflows"] += 1
    if entry.purpose in e.SPOKEN and entry.error.kind == "context_overflow":
        # With no window stated, all that is known is that this prompt did not fit.
        state.windows[entry.model] = entry.window or min(
            claim.prompt_tokens, claim.window or claim.prompt_tokens
        )


def _hear_model(state: RunState, reply: e.Replied) -> None:
    if reply.usage and reply.usage.input_tokens and reply.purpose == "turn":
        state.transcript.measured(reply.usage.input_tokens)
        if reply.usage.input_tokens > state.windows.get(reply.model, reply.usage.input_tokens):
            del state.windows[reply.model]
    if reply.first_call:
        message = AssistantMessage(text=reply.text, calls=reply.calls, echo=reply.echo)
        state.transcript.open_round(message, reply.first_call, state.agent, state.context)
        state.calls += len(reply.calls)
        state.loaded_tools |= dict.fromkeys(call.name for call in reply.calls)
    elif reply.text.strip():
        # An echo may hold the calls that are left out here, and a call needs a result.
        intact = not reply.calls and reply.stop == "end"
        state.transcript.add(AssistantMessage(text=reply.text, echo=reply.echo if intact else None))
