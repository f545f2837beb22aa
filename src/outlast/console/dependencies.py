"""What routes ask for: the caller, the backend, and a run or labels within the caller's sight."""

import base64
from datetime import UTC, datetime
from typing import Annotated
from urllib.parse import unquote

from fastapi import Depends, Path, Query, Request

from outlast.base.errors import InvalidInput, RunNotFound
from outlast.base.labels import read_label_pairs
from outlast.store import RunInfo

from .access import Identity
from .temporal import Temporal


async def _who(request: Request) -> Identity:
    who: Identity = request.state.who
    return who


async def _temporal(request: Request) -> Temporal:
    temporal: Temporal = request.app.state.temporal
    return temporal


Who = Annotated[Identity, Depends(_who)]
Backend = Annotated[Temporal, Depends(_temporal)]


async def visible(who: Identity, temporal: Temporal, run_id: str) -> RunInfo:
    """Another tenant's run gives the same error as none."""
    if not who.sees((info := await temporal.store.info(run_id)).labels):
        raise RunNotFound(run_id)
    return info


async def _run(
    who: Who,
    temporal: Backend,
    run_id: Annotated[str, Path(description="Percent-encoded, slashes too.")],
    id: Annotated[str | None, Query(description='Replaces the path\'s id, for one such as "..".')] = None,
) -> RunInfo:
    return await visible(who, temporal, id or unquote(run_id))


async def _labels(
    who: Who,
    label: Annotated[list[str] | None, Query(description="KEY=VALUE. Repeatable.", max_length=50)] = None,
) -> dict[str, str]:
    return who.narrow(read_label_pairs(label or ()))


async def _place(
    cursor: Annotated[str | None, Query(description="The last page's `next`.")] = None,
) -> tuple[datetime, str] | None:
    if not cursor:
        return None
    try:
        at, key = base64.urlsafe_b64decode(cursor).decode().split(" ", 1)
        return datetime.fromisoformat(at).astimezone(UTC), key
    except (ValueError, OverflowError):
        raise InvalidInput(
            'The cursor is not one from this console. Send a page\'s "next" unchanged.'
        ) from None


def cursor_at(at: datetime, key: str) -> str:
    return base64.urlsafe_b64encode(f"{at.isoformat()} {key}".encode()).decode()


TheRun = Annotated[RunInfo, Depends(_run)]
Labels = Annotated[dict[str, str], Depends(_labels)]
Place = Annotated[tuple[datetime, str] | None, Depends(_place)]
Limit = Annotated[int, Query(ge=1, le=500)]
