"""A refund agent for many tenants, behind FastAPI. See README.md in this folder."""

import os
import secrets
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Annotated, Literal

import uvicorn
from fastapi import Depends, FastAPI, HTTPException, Path, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, Field, TypeAdapter

import outlast
from outlast import (
    Agent,
    Approval,
    Budget,
    InvalidInput,
    OpenRequest,
    RunNotFound,
    Runs,
    ToolContext,
    ToolError,
    tool,
)

LIMIT_CENTS = 5000
SAMPLE_DATA = """
CREATE TABLE IF NOT EXISTS orders (tenant TEXT, id TEXT, cents INTEGER, PRIMARY KEY (tenant, id));
CREATE TABLE IF NOT EXISTS refunds (tenant TEXT, id TEXT, cents INTEGER, key TEXT, PRIMARY KEY (tenant, id));
INSERT OR IGNORE INTO orders VALUES ('acme', '1042', 1999), ('acme', '1043', 25000), ('globex', '7', 900);
"""


class Shop:
    """Your database and payment provider. Every query names its tenant."""

    def __init__(self, path: str) -> None:
        self.db = sqlite3.connect(path)
        self.db.executescript(SAMPLE_DATA)

    def close(self) -> None:
        self.db.close()

    def price(self, tenant: str, order_id: str) -> int | None:
        query = "SELECT cents FROM orders WHERE tenant = ? AND id = ?"
        return next((int(cents) for (cents,) in self.db.execute(query, (tenant, order_id))), None)

    def refund(self, tenant: str, order_id: str, cents: int, key: str) -> bool:
        """False if the order was refunded under another key. The same key again pays nothing more."""
        with self.db:
            self.db.execute(
                "INSERT OR IGNORE INTO refunds VALUES (?, ?, ?, ?)", (tenant, order_id, cents, key)
            )
        return self.db.execute("SELECT 1 FROM refunds WHERE key = ?", (key,)).fetchone() is not None


@tool(read_only=True)
async def order_cents(ctx: ToolContext, order_id: str) -> int:
    """Look up what an order cost, in cents."""
    shop: Shop = ctx.deps
    if (cents := shop.price(ctx.context["tenant"], order_id)) is None:
        raise ToolError(f"There is no order {order_id}. Ask the customer to check the number.")
    return cents


async def over_limit(ctx: ToolContext, order_id: str) -> Approval | None:
    # The amount comes from the database, so the model cannot split a refund to get under the limit.
    shop: Shop = ctx.deps
    large = (shop.price(ctx.context["tenant"], order_id) or 0) > LIMIT_CENTS
    return Approval(role="finance", count=2, exclude=[ctx.context["opened_by"]]) if large else None


@tool(idempotent=True, ask_if=over_limit)
async def refund(ctx: ToolContext, order_id: str) -> str:
    """Refund a whole order."""
    shop: Shop = ctx.deps
    cents = await order_cents(ctx, order_id)
    if not shop.refund(ctx.context["tenant"], order_id, cents, ctx.idempotency_key):
        raise ToolError(f"Order {order_id} has already been refunded.")
    return f"Refunded {cents} cents."


support = Agent(
    "support",
    model=os.environ["OUTLAST_MODEL"],
    instructions="You answer a shop's customers. Refund an order when it was faulty or never arrived.",
    tools=[order_cents, refund],
    budget=Budget(turns=20, tokens=200_000),
)


class Caller(BaseModel):
    tenant: str = Field(pattern=r"^[a-z0-9-]{1,64}$")
    user: str
    roles: list[str] = []

    @property
    def labels(self) -> dict[str, str]:
        return {"tenant": self.tenant}

    def run_id(self, ticket: str) -> str:
        """Tenants choose their ticket names, so the id keeps two of the same name apart."""
        return f"{self.tenant}:{ticket}"


class Message(BaseModel):
    id: str = Field(min_length=1, max_length=200)
    text: str = Field(pattern=r"\S", max_length=20_000)


class Ticket(BaseModel):
    state: str
    answer: str | None = None


CALLERS = TypeAdapter(dict[str, Caller]).validate_json(os.environ["REFUND_KEYS"])


def authenticate(credential: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Caller:
    for key, caller in CALLERS.items():
        if secrets.compare_digest(key.encode(), credential.credentials.encode()):
            return caller
    raise HTTPException(401, "This key is not known.")


def served_runs(request: Request) -> Runs:
    runs: Runs = request.state.runs
    return runs


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Runs]]:
    with closing(Shop("shop.db")) as shop:
        async with outlast.local(support, deps=shop, task_queue="refunds") as runs:
            yield {"runs": runs}


app = FastAPI(lifespan=lifespan)
Who = Annotated[Caller, Depends(authenticate)]
Served = Annotated[Runs, Depends(served_runs)]
Name = Annotated[str, Path(pattern=r"^[A-Za-z0-9_-]{1,64}$")]


@app.post("/tickets/{ticket}/messages", status_code=202)
async def send(ticket: Name, message: Message, caller: Who, runs: Served) -> None:
    try:
        await runs.send(
            support,
            message.text,
            id=caller.run_id(ticket),
            message_id=message.id,
            by=caller.user,
            context={"tenant": caller.tenant, "opened_by": caller.user},
            labels={**caller.labels, "opened_by": caller.user},
        )
    except InvalidInput:
        # A label never changes, so only the person who opened a ticket can write to it.
        raise HTTPException(409, "This ticket is someone else's.") from None


@app.get("/tickets")
async def tickets(caller: Who, runs: Served) -> dict[str, str]:
    return {info.run_id.partition(":")[2]: info.state for info in await runs.list(labels=caller.labels)}


@app.get("/tickets/{ticket}")
async def read(ticket: Name, caller: Who, runs: Served) -> Ticket:
    try:
        run = await runs.get(caller.run_id(ticket))
    except RunNotFound:
        raise HTTPException(404, "There is no such ticket.") from None
    state = (await run.status()).state
    result = await runs.store.result(run.id) if state == "ended" else None
    return Ticket(state=state, answer=result.text if result else None)


@app.get("/inbox")
async def inbox(caller: Who, runs: Served) -> list[OpenRequest]:
    return await runs.inbox(labels=caller.labels)


@app.post("/inbox/{request_id}/{choice}", status_code=204)
async def decide(request_id: str, choice: Literal["approve", "deny"], caller: Who, runs: Served) -> None:
    for request in await runs.inbox(labels=caller.labels):
        if request.id == request_id:
            ack = await request.decide(choice, by=caller.user, roles=caller.roles)
            if not (ack.accepted or ack.queued):
                raise HTTPException(409, ack.reason)
            return
    raise HTTPException(404, "There is no such open request.")


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", "8000")))
