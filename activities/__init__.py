"""A run's side effects. Each activity is one journalled step."""

from collections.abc import Callable
from typing import Any

from outlast.core import steps

from .attempts import serve
from .begin import begin
from .check import check_work
from .finish import finish
from .host import Host
from .model import call_model
from .rehearsal import rehearse
from .signals import note
from .subagents import join_child
from .tools import run_call
from .workspace import prepare

__all__ = ["Host", "activities_of", "rehearse"]


def activities_of(host: Host) -> list[Callable[..., Any]]:
    return [
        serve(host, steps.Begin, begin),
        serve(host, steps.Prepare, prepare),
        serve(host, steps.CallModel, call_model),
        serve(host, steps.RunCall, run_call),
        serve(host, steps.CheckWork, check_work),
        serve(host, steps.JoinChild, join_child),
        serve(host, steps.Note, note),
        serve(host, steps.Finish, finish),
        host.notifier.deliver,
    ]
