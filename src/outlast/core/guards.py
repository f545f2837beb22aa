"""Guards look at a run between turns, and warn the model or stop the run."""

from .entries import Noticed
from .state import RunState

MAX_SILENCES = 3


def watch(state: RunState) -> Noticed | None:
    """The notice that is due before the next turn, if any."""
    segment = state.segment
    if segment.noticed_turn == state.turns or not segment.silences:
        return None
    if segment.silences >= MAX_SILENCES:
        text = f"The model gave {segment.silences} cut-off or empty replies in a row."
        return Noticed(guard="no_output", text=text, count=segment.silences, cause="no_output")
    text = (
        "Your last reply was empty or was cut off at the output limit, so none of its calls were run. "
        "Try again, more briefly."
    )
    return Noticed(guard="no_output", text=text, count=segment.silences)
