"""When a run can be resumed or forked."""

from typing import Literal, NamedTuple

from outlast.base.errors import InvalidInput, OutlastError, RunLive


class RunFacts(NamedTuple):
    """`root_id` is None unless the run is a sub-agent. It has `begun` once it has an entry."""

    run_id: str
    root_id: str | None
    begun: bool
    ended: bool
    turns: int


def why_not(action: Literal["resume", "fork"], run: RunFacts, turn: int | None = None) -> OutlastError | None:
    """The error to raise if the run cannot be resumed, or forked at the end of `turn`."""
    name = f'Run "{run.run_id}"'
    if run.root_id:
        return InvalidInput(f'{name} is a sub-agent. Resume or fork its root, "{run.root_id}".')
    if action == "resume" and not run.ended:
        return RunLive(run.run_id)
    if not run.begun:
        unbegun = "never began" if run.ended else "has not begun"
        return InvalidInput(f"{name} {unbegun}, so there is nothing to {action}.")
    if turn is not None and turn > run.turns:
        return InvalidInput(f"{name} has {run.turns} turns, so it cannot be forked at turn {turn}.")
    return None
