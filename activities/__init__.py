"""A run's side effects. Each activity is one journalled step."""

from collections.abc import Callable
from typing import Any

from outlast.core.protocol import steps

from .checks import check_work
from .lifecycle.begin import begin
from .lifecycle.finish import finish
from .lifecycle.subagents import join_child
from .lifecycle.workspace import prepare
from .runtime.attempts import serve
from .runtime.worker import WorkerContext
from .signals import note
from .tools.dry_run import rehearse
from .tools.run import run_call
from .turn import call_model

__all__ = ["WorkerContext", "activities_of", "rehearse"]


def activities_of(host: WorkerContext) -> list[Callable[..., Any]]:
    return [
        serve(host, steps.Begin, begin),
        serve(host, steps.Prepare, prepare),
        serve(host, steps.CallModel, call_model),
        serve(host, steps.RunCall, run_call),
        serve(host, steps.CheckWork, check_work),
        serve(host, steps.JoinChild, join_child),
        serve(host, steps.RecordSignals, note),
        serve(host, steps.Finish, finish),
        host.notifier.deliver,
    ]
