"""Refusing copies of the owner's payloads on the closed embedded server, whose histories anyone can read.

A payload is encrypted for one run's id, together with the time. That time serves as an id, so that a run
takes the payload once. A removed run has forgotten what it took, so its id takes nothing older than that.
"""

from temporalio import activity
from temporalio.converter import WorkflowSerializationContext

from outlast.base.errors import InvalidInput
from outlast.core.protocol.inputs import RunInput
from outlast.core.protocol.signals import SENT_AT, Signed

from .attempts import Attempt


class Replayed(InvalidInput):
    def __init__(self) -> None:
        super().__init__("This was sent before an earlier run with this id was removed. Send it afresh.")


def closed_server() -> str | None:
    """What the server tells a sender that lacks its key, if it is the embedded one and is closed."""
    return getattr(activity.client().data_converter.payload_codec, "refusal", None)


async def check_signal(attempt: Attempt, given: Signed, sent_at: str | None) -> Signed:
    """Gives a signal that lacks one an id. Raises `Replayed`."""
    if sent_at is None or not closed_server():
        return given
    _check_age(sent_at, await attempt.worker.store.removed_at(attempt.run_id))
    return given.replace(signal_id=given.signal_id or sent_at or None)


async def check_start(attempt: Attempt, given: RunInput) -> RunInput:
    """Gives a resume that lacks one an id. Raises `Replayed`. An ordinary start needs no look at history."""
    if not closed_server():
        return given
    removed_at = await attempt.worker.store.removed_at(attempt.run_id)
    lacks_id = given.resume and not given.message_id
    if not (removed_at or lacks_id):
        return given
    _check_age(sent_at := await _start_sent_at(attempt.run_id), removed_at)
    return given.replace(message_id=sent_at or None) if lacks_id else given


def _check_age(sent_at: str, removed_at: float | None) -> None:
    """A plain payload, from when the server was open, has no time."""
    if removed_at and int(sent_at or 0) <= removed_at * 1e9:
        raise Replayed


async def _start_sent_at(run_id: str) -> str:
    client = activity.client()
    handle = client.get_workflow_handle(run_id, run_id=activity.info().workflow_run_id)
    event = await anext(handle.fetch_history_events(page_size=1))
    sent = event.workflow_execution_started_event_attributes.input.payloads
    context = WorkflowSerializationContext(client.namespace, run_id)
    codec = client.data_converter.with_context(context).payload_codec
    return (await codec.decode(sent))[0].metadata.get(SENT_AT, b"").decode() if codec else ""
