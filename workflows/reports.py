"""What a sub-agent tells its parent: the requests and stalls in its tree, and that it has ended."""

import contextlib
import json
from collections.abc import Iterable

from temporalio import workflow
from temporalio.exceptions import FailureError

from outlast.core.protocol.carryover import Report
from outlast.core.protocol.requests import Pending
from outlast.core.protocol.steps import REQUESTS_BELOW

from .control import Control

_MAX_REPORTED = 512 * 1024


async def report_requests(control: Control, parent_id: str) -> None:
    """Keep the parent's view of the requests and stalls below it up to date, for the root's `status`."""
    reported: list[Pending] | None = None if workflow.info().continued_run_id else []
    why: str | None = None

    def changed() -> bool:
        return control.pending != reported or control.why != why

    while True:
        await workflow.wait_condition(changed)
        reported, why = control.pending, control.why
        pending = fitting(reported, _MAX_REPORTED)
        await _send(parent_id, Report(run_id=workflow.info().workflow_id, pending=pending, why=why))


async def report_end(parent_id: str) -> None:
    """Temporal tells only the execution that started a child of its end, and that may have rolled over."""
    if workflow.patched("report-end"):
        info = workflow.info()
        await _send(parent_id, Report(run_id=info.workflow_id, ended=info.first_execution_run_id))


def fitting(requests: Iterable[Pending], room: int) -> tuple[Pending, ...]:
    """The first of the requests, up to so many bytes of JSON."""
    return tuple(
        each for each in requests if (room := room - len(json.dumps(each.model_dump(mode="json")))) > 0
    )


async def _send(parent_id: str, report: Report) -> None:
    with contextlib.suppress(FailureError):
        parent = workflow.get_external_workflow_handle(parent_id)
        await parent.signal(REQUESTS_BELOW, report.model_dump(mode="json"))
