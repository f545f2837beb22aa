"""A run's side effects. Each activity is one journalled step."""

from collections.abc import Callable
from typing import Any

from outlast.core.protocol import steps

from .checks import check_work
from .lifecycle.begin import begin
from .lifecycle.clean_up import CleanUp
from .lifecycle.finish import finish
from .lifecycle.restoring import in_workspace, move
from .lifecycle.subagents import join_child
from .lifecycle.workspace import prepare
from .runtime.activity import as_activity
from .runtime.worker import WorkerContext
from .signals.recording import record_signals
from .tools.deferred import listen
from .tools.dry_run import dry_run
from .tools.run import run_call
from .turn import take_turn

__all__ = ["WorkerContext", "activities_of", "dry_run"]


def activities_of(worker: WorkerContext) -> list[Callable[..., Any]]:
    return [
        as_activity(worker, steps.Begin, begin),
        as_activity(worker, steps.Prepare, prepare),
        as_activity(worker, steps.Move, move),
        as_activity(worker, steps.CallModel, in_workspace(take_turn)),
        as_activity(worker, steps.RunCall, in_workspace(run_call)),
        as_activity(worker, steps.Listen, listen),
        as_activity(worker, steps.CheckWork, in_workspace(check_work)),
        as_activity(worker, steps.JoinChild, join_child),
        as_activity(worker, steps.RecordSignals, record_signals),
        as_activity(worker, steps.Finish, finish),
        worker.notifier.deliver,
        CleanUp(worker).run,
    ]
