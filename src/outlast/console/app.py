"""The application: its routes, its files and its errors."""

from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from temporalio.service import RPCError

from outlast.base.errors import InvalidInput, OutlastError, RunEnded, RunExists, RunLive, RunNotFound
from outlast.base.records import in_plain_words
from outlast.base.text import clip
from outlast.store import StoreUnavailable

from . import directing, forms, inbox, reading
from .access import Access, Refused
from .guard import Guard, problem
from .models import Problem
from .temporal import Temporal

_STATIC = Path(__file__).with_name("static")
_STATUS = {InvalidInput: 422, RunNotFound: 404, RunExists: 409, RunEnded: 409, RunLive: 409}


def create_app(temporal: Temporal, access: Access, *, hosts: Iterable[str] = ()) -> FastAPI:
    """`hosts` are the names that it answers to, besides loopback's and its own address."""
    app = FastAPI(
        title="Outlast console",
        version=version("outlast"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
    )
    app.state.temporal = temporal
    app.add_middleware(Guard, access=access, hosts=hosts)
    for router in (inbox.router, reading.router, forms.router, directing.router):
        app.include_router(
            router,
            prefix="/api",
            # This only describes the token. The guard checks it.
            dependencies=[Depends(HTTPBearer(auto_error=False))],
            responses={"4XX": {"model": Problem}, 503: {"model": Problem}},
        )
    app.mount("/static", StaticFiles(directory=_STATIC, check_dir=False))
    for error in (OutlastError, RequestValidationError, HTTPException, RPCError, Exception):
        app.add_exception_handler(error, _explain)

    @app.get("/", include_in_schema=False)
    async def page() -> FileResponse:
        return FileResponse(_STATIC / "index.html")

    @app.get("/healthz", include_in_schema=False)
    async def healthz() -> PlainTextResponse:
        return PlainTextResponse("ok")

    return app


def _sentence(fault: Mapping[str, Any]) -> str:
    """The first part of a place only says where in the HTTP request it is, and the numbers are positions."""
    name = clip(".".join(part for part in fault["loc"][1:] if isinstance(part, str)), 200)
    what, message = f'"{name}"' if name else "The request", in_plain_words(fault)
    if fault["type"] == "missing":
        return f"{what} is missing."
    return f"{what} is not valid. {message[:1].upper()}{message[1:].rstrip('.')}."


async def _explain(request: Request, error: Exception) -> Response:
    match error:
        case Refused():
            return problem(error.status, str(error))
        case StoreUnavailable():
            return problem(503, "The store is not answering. Try again once it is up.")
        case OutlastError():
            known = (status for kind, status in _STATUS.items() if isinstance(error, kind))
            return problem(next(known, 503), str(error))
        case RequestValidationError():
            return problem(422, " ".join(map(_sentence, error.errors()[:10])))
        case HTTPException():
            return problem(error.status_code, f"{error.detail}. /openapi.json describes the API.")
        case RPCError():
            return problem(
                503, f"Temporal did not confirm the request: {error}. Check the run, then try again."
            )
    return problem(500, "The console met a fault of its own. Its log has the details.")
