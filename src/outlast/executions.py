"""What Temporal says of a run's workflow, for clients and activities alike."""

import asyncio
import contextlib
from collections.abc import Iterator
from datetime import timedelta

from temporalio.api.common.v1 import Payloads
from temporalio.client import (
    Client,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
)
from temporalio.converter import WorkflowSerializationContext
from temporalio.exceptions import ApplicationError, TerminatedError
from temporalio.service import RPCError, RPCStatusCode

from .base.errors import InvalidInput
from .core.log.ending import abandoned
from .core.protocol.outcomes import Error

OPEN = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
_TRANSIENT = (RPCStatusCode.UNAVAILABLE, RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.UNKNOWN)


@contextlib.contextmanager
def if_there() -> Iterator[None]:
    """Leave the block quietly when Temporal has no such workflow, or it has closed."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


async def describe(
    client: Client, run_id: str, timeout: timedelta | None = None, *, execution: str | None = None
) -> WorkflowExecutionDescription | None:
    """The run's latest execution or the one named, or None if Temporal has none."""
    with if_there():
        return await client.get_workflow_handle(run_id, run_id=execution).describe(rpc_timeout=timeout)
    return None


async def is_open(client: Client, run_id: str) -> bool:
    described = await describe(client, run_id)
    return described is not None and described.status in OPEN


async def closed(client: Client, run_id: str, execution: str | None = None) -> Error | None:
    """Wait until the workflow has closed, through any rollovers, and return why it failed if it did."""
    while True:
        try:
            await client.get_workflow_handle(run_id, run_id=execution).result()
        except WorkflowFailureError as error:
            if isinstance(cause := error.cause, ApplicationError):
                return Error(kind=cause.type or "internal", message=cause.message)
            return abandoned(str(cause), "terminated" if isinstance(cause, TerminatedError) else "closed")
        except ApplicationError as error:
            # The embedded server's converter refuses an ending whose payload is a stranger's.
            return abandoned(error.message, "closed")
        except RPCError as error:
            if error.status in _TRANSIENT:
                await asyncio.sleep(1)
                continue
            if error.status != RPCStatusCode.NOT_FOUND:
                raise
        return None


async def payload_of(client: Client, run_id: str, given: Payloads) -> object:
    """The input of a start or signal in a run's history. Raises `InvalidInput` if that cannot be read."""
    converter = client.data_converter.with_context(WorkflowSerializationContext(client.namespace, run_id))
    try:
        (payload,) = await converter.decode(given.payloads) or [None]
    except (ValueError, RuntimeError, KeyError, ApplicationError) as error:
        raise InvalidInput(str(error)) from None
    return payload
