"""A support chat for many tenants, behind FastAPI. See README.md in this folder."""

import os
import re
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Annotated, Any, Literal

import uvicorn
from fastapi import Depends, FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import TypeAdapter

import outlast
from outlast import Agent, Approval, InvalidInput, ModelSettings, Policy, RunNotFound, ToolContext, tool, ui

# These stand in for your tables of tenants and sessions.
TENANTS = TypeAdapter(dict[str, dict[str, str]]).validate_json(os.environ["CHAT_TENANTS"])
SESSIONS = TypeAdapter(dict[str, dict[str, str]]).validate_json(os.environ["CHAT_SESSIONS"])
TABLES = """
CREATE TABLE IF NOT EXISTS notes (key TEXT PRIMARY KEY, tenant TEXT, user TEXT, note TEXT);
CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, tenant TEXT, user TEXT, cents INTEGER);
"""
Context = ToolContext[sqlite3.Connection]


def insert(ctx: Context, table: Literal["notes", "refunds"], value: object) -> None:
    """The key makes a second try after a crash do nothing."""
    with ctx.deps as db:
        row = (ctx.idempotency_key, ctx.context["tenant"], ctx.context["user"], value)
        db.execute(f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?, ?)", row)


@tool(idempotent=True)
async def remember(ctx: Context, note: str) -> None:
    """Keep a fact about this customer for later conversations."""
    insert(ctx, "notes", note)


@tool(read_only=True)
async def recall(ctx: Context) -> list[str]:
    """Get what was remembered about this customer."""
    query = "SELECT note FROM notes WHERE tenant = :tenant AND user = :user"
    return [note for (note,) in ctx.deps.execute(query, ctx.context)]


@tool(idempotent=True)
async def refund(ctx: Context, cents: int) -> str:
    """Pay the customer back. Finance approves it first."""
    insert(ctx, "refunds", cents)
    return f"Refunded {cents} cents."


class Cards:
    def on_input(self, ctx: Context, text: str) -> str:
        return re.sub(r"\b(?:\d[ -]?){12,18}\d\b", "[card]", text)


def agent(name: str, job: str, **more: Any) -> Agent[sqlite3.Connection]:
    return Agent(
        name,
        model=os.environ["OUTLAST_MODEL"],
        description=job,
        instructions=lambda ctx: f"{TENANTS[ctx.context['tenant']]['prompt']} {job}",
        settings=lambda ctx: ModelSettings(api_key=TENANTS[ctx.context["tenant"]]["key"]),
        policy=Policy(allow=["tool:remember"], approvers={"tool:refund": Approval(role="finance")}),
        hooks=[Cards()],
        **more,
    )


billing = agent("billing", "Deal with invoices and refunds.", tools=[refund, recall], handoffs=["support"])
support = agent("support", "Answer general questions.", tools=[remember, recall], handoffs=[billing])


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, outlast.Runs]]:
    with closing(sqlite3.connect("chat.db")) as db:
        db.executescript(TABLES)
        async with outlast.local(support, deps=db, task_queue="support-chat") as runs:
            yield {"runs": runs}


def session(authorization: Annotated[str, Header()] = "") -> dict[str, str]:
    if (found := SESSIONS.get(authorization.removeprefix("Bearer "))) is None:
        raise HTTPException(401, "Sign in first.")
    return found


def served(request: Request) -> Any:
    return request.state.runs


Who = Annotated[dict[str, str], Depends(session)]
Runs = Annotated[outlast.Runs, Depends(served)]
app = FastAPI(lifespan=lifespan)
app.add_exception_handler(InvalidInput, lambda _, error: JSONResponse({"error": str(error)}, 422))
app.add_exception_handler(RunNotFound, lambda *_: JSONResponse({"error": "There is no such chat."}, 404))


def run_id(who: dict[str, str], chat: str) -> str:
    return f"{who['tenant']}/{who['user']}/{chat}"


@app.post("/api/chat", response_model=None)
async def say(body: dict[str, Any], who: Who, runs: Runs) -> ui.EventStream:
    said, caller = ui.Incoming.read(body), {"tenant": who["tenant"], "user": who["user"]}
    message: dict[str, Any] = {
        "message_id": said.message_id,
        "attachments": said.attachments,
        "by": who["user"],
    }
    run = await runs.send(
        support, said.text, id=run_id(who, said.chat_id), context=caller, labels=caller, **message
    )
    return ui.vercel(run, said)


@app.get("/api/chat/{chat}/stream", response_model=None)
async def reconnect(chat: str, who: Who, runs: Runs) -> ui.EventStream:
    return ui.vercel(await runs.get(run_id(who, chat)))


@app.get("/api/chat/{chat}")
async def history(chat: str, who: Who, runs: Runs) -> Any:
    return ui.vercel_messages(await (await runs.get(run_id(who, chat))).messages())


@app.get("/api/inbox")
async def inbox(who: Who, runs: Runs) -> list[outlast.OpenRequest]:
    requests = await runs.inbox(labels={"tenant": who["tenant"]})
    return [
        each for each in requests if each.needs and each.waits_for(who["user"], [who.get("role", "customer")])
    ]


@app.post("/api/inbox/{request_id}/{choice}")
async def decide(request_id: str, choice: Literal["approve", "deny"], who: Who, runs: Runs) -> Any:
    for request in await inbox(who, runs):
        if request.id == request_id:
            return await request.decide(choice, by=who["user"], roles=[who["role"]])
    raise HTTPException(404, "No such request waits for you.")


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=int(os.environ.get("PORT", "8000")))
