"""Delivering notifications, in a workflow of their own so that a slow receiver never holds a run up."""

import asyncio
import contextlib
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from outlast.core.protocol.notifications import NOTIFY_ACTIVITY, NOTIFY_WORKFLOW, Notice
from outlast.core.protocol.steps import to_payload

_RETRY = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_interval=timedelta(minutes=10))


@workflow.defn(name=NOTIFY_WORKFLOW, sandboxed=False)
class Notify:
    @workflow.run
    async def run(self, given: Any) -> None:
        notice = Notice.model_validate(given)
        await asyncio.gather(_deliver(notice), _remind(notice))


async def _remind(notice: Notice) -> None:
    if notice.remind_at:
        await workflow.sleep(max(notice.remind_at - workflow.now(), timedelta(milliseconds=1)))
        await _deliver(notice.replace(event="request.expiring"))


async def _deliver(notice: Notice) -> None:
    # The history of this workflow keeps the reason, when delivery is given up.
    with contextlib.suppress(ActivityError):
        await workflow.execute_activity(
            NOTIFY_ACTIVITY,
            to_payload(notice),
            start_to_close_timeout=timedelta(seconds=30),
            schedule_to_close_timeout=timedelta(days=3),
            retry_policy=_RETRY,
            summary=notice.event,
        )
