"""Handing what a step has recorded to the notifying workflow, and posting it to the webhook."""

import asyncio
import contextlib
import logging
import urllib.request
from collections import deque
from datetime import UTC, datetime
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowHandle
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from outlast.base.errors import RunNotFound
from outlast.base.records import Record
from outlast.base.text import digest
from outlast.core.protocol.notifications import (
    NOTIFY_ACTIVITY,
    NOTIFY_WORKFLOW,
    Notice,
    Notification,
    notice_id,
    request_notice_id,
)
from outlast.core.protocol.steps import CallResult, FinishResult, RunCalls, SignalResults, Stall, to_payload
from outlast.store import Store
from outlast.webhook import Webhook

_SECONDS = 20
_REFUSED = (RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.INVALID_ARGUMENT)
logger = logging.getLogger("outlast")


class Notifier:
    def __init__(self, store: Store, webhook: Webhook | None) -> None:
        self.task_queue = ""
        self._store, self._webhook = store, webhook
        self._endings: deque[WorkflowHandle[Any, Any]] = deque(maxlen=100)

    async def announce(self, run_id: str, segment: int, result: Record) -> None:
        """A step that comes again finds its result on record and announces it again, to no effect."""
        if (webhook := self._webhook) is None:
            return
        calls = (
            result.calls
            if isinstance(result, RunCalls)
            else [result]
            if isinstance(result, CallResult)
            else []
        )
        notes = result.notes if isinstance(result, SignalResults) else ()
        # An edit can open a new request.
        new = [now for note in notes for was, now in note.changed.items() if now.request_id != was]
        for request in filter(None, (*(call.request for call in calls), *new)):
            lead = min(webhook.remind_before, (request.expires_at - datetime.now(UTC)) / 2)
            remind_at = request.expires_at - lead if "request.expiring" in webhook.events else None
            notice = Notice(
                event="request.opened", run_id=run_id, request_id=request.request_id, remind_at=remind_at
            )
            await self._start(notice, request_notice_id(request.request_id))
        stall = result if isinstance(result, Stall) else getattr(result, "stall", None)
        if stall and "run.stalled" in webhook.events:
            # Every try of one stall has the same key, so it is announced once.
            notice = Notice(event="run.stalled", run_id=run_id, why=stall.why)
            await self._start(notice, notice_id(run_id, stall.since))
        if isinstance(result, FinishResult) and result.result:
            await self.announce_ending(run_id, segment)

    @property
    def sends_endings(self) -> bool:
        return self._webhook is not None and "run.ended" in self._webhook.events

    async def announce_ending(self, run_id: str, segment: int) -> None:
        """Each segment of a root run is announced once, however often this is called."""
        if not self.sends_endings or (info := await self._store.info(run_id)).root_id:
            return
        notice = Notice(event="run.ended", run_id=run_id, segment=segment)
        if handle := await self._start(notice, notice_id(run_id, info.started_at, segment)):
            self._endings.append(handle)

    async def settle(self, seconds: float) -> None:
        """Give the latest endings a moment to be delivered, before a short-lived worker stops."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await asyncio.gather(*(handle.result() for handle in self._endings), return_exceptions=True)

    @activity.defn(name=NOTIFY_ACTIVITY)
    async def deliver(self, given: Any) -> None:
        import httpx

        from outlast.tls import trust

        if (webhook := self._webhook) is None:
            raise ApplicationError(
                "This worker has no webhook. Give every worker the same one.", type="webhook"
            )
        notice = Notice.model_validate(given)
        if (
            notice.event not in webhook.events
            or (notification := await self._describe(webhook, notice)) is None
        ):
            return
        headers, body = webhook.message(notification, datetime.now(UTC))
        request = httpx.Request("POST", webhook.url.get_secret_value(), headers=headers, content=body)
        # The address is often a secret. A client would log it, and an error would quote it.
        try:
            verify, proxy = await asyncio.to_thread(trust), _proxy_for(request.url.scheme, request.url.host)
            async with (
                asyncio.timeout(_SECONDS),
                httpx.AsyncHTTPTransport(verify=verify, proxy=proxy) as transport,
            ):
                status = (await transport.handle_async_request(request)).status_code
        except (httpx.HTTPError, TimeoutError) as error:
            raise ApplicationError(
                f"The webhook did not answer: {type(error).__name__}.", type="webhook"
            ) from None
        if not 200 <= status < 300:
            raise ApplicationError(
                f"The webhook answered {status}.", type="webhook", non_retryable=status == 410
            )

    async def _describe(self, webhook: Webhook, notice: Notice) -> Notification | None:
        """None when there is no longer anything to say."""
        try:
            info = await self._store.info(notice.run_id)
        except RunNotFound:
            return None
        about: dict[str, Any]
        if notice.request_id:
            found = await self._store.request(notice.request_id)
            if found is None or (found[1] and notice.event == "request.expiring"):
                return None
            about = found[0].model_dump(include={"request_id", "kind", "tool", "expires_at"})
        elif notice.why:
            about = {"why": notice.why}
        else:
            ended = await self._store.endings(notice.run_id)
            about = {
                "summary": next((each.summary for each in ended if each.segment == notice.segment), None)
            }
        return Notification(
            id=f"msg_{digest(activity.info().workflow_id or '', notice.event)[:24]}",
            event=notice.event,
            run_id=info.run_id,
            root_id=info.root_id or info.run_id,
            agent=info.agent,
            labels=info.labels,
            link=webhook.link(notice),
            **about,
        )

    async def _start(self, notice: Notice, workflow_id: str) -> WorkflowHandle[Any, Any] | None:
        try:
            return await activity.client().start_workflow(
                NOTIFY_WORKFLOW,
                to_payload(notice),
                id=workflow_id,
                task_queue=self.task_queue,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            )
        except WorkflowAlreadyStartedError:
            return None
        except RPCError as error:
            if error.status not in _REFUSED:
                raise
            logger.warning('Temporal refused the notification for run "%s": %s', notice.run_id, error)
            return None


def _proxy_for(scheme: str, host: str) -> str | None:
    return None if urllib.request.proxy_bypass(host) else urllib.request.getproxies().get(scheme)
