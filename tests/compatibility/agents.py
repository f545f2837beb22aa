"""The agents and tools of the saved runs."""

import threading
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel

from outlast import Agent, Guards, Image, InDoubt, Media, NotReady, Policy, ToolContext, tool
from outlast.checks import Check, FileContains, Review
from outlast.toolkit import ask_user, files, todo
from support import MODEL

# Runs record the path of their workspace, so it is the same on every machine.
FOLDER = Path("/tmp/outlast-release")
WIRES = ("openai", "openai-chat", "anthropic")
# The longest that a request can stay open, for tests that decide one. Reading a store ignores the clock.
DECADE = timedelta(days=3650)
PHOTO = Image(
    data="iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGP4z8AAAAMBAQDJ/pLvAAAAAElFTkSuQmCC"
)
CHART = Image(
    data="iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAIAAACQd1PeAAAADElEQVR4nGNgYPgPAAEDAQAIicLsAAAAAElFTkSuQmCC"
)
PDF = Media(data=Path(__file__).with_name("report.pdf").read_bytes(), media_type="application/pdf")
shipping, shipped = threading.Event(), threading.Event()


class City(BaseModel):
    name: str
    people: int


@tool(read_only=True, quick=True)
async def look() -> str:
    return "Seen: café 東京 🙂 \0 'quoted' \\ 100%."


@tool(read_only=True)
async def page(n: int, size: int = 2000, note: str = "") -> str:
    return f"Page {n}. ".ljust(size, "x")


@tool(read_only=True)
async def report() -> list[str | Media]:
    return ["A chart and its report.", CHART, PDF]


@tool(read_only=True, private=False, untrusted=True)
async def web() -> str:
    return "Text from a stranger."


@tool(read_only=True)
async def broken() -> None:
    raise ValueError("no such order")


@tool(read_only=True)
async def job() -> None:
    raise NotReady(retry_in=3600)


@tool
async def pay(cents: int = 100) -> str:
    return f"Paid {cents}."


@tool
async def charge() -> None:
    raise InDoubt("the bank hung up")


@tool
def ship() -> str:
    shipping.set()
    shipped.wait(30)
    return "Shipped."


@tool
def tamper(ctx: ToolContext) -> None:
    (ctx.workspace / "spec.txt").write_text("Anything goes.")


def prepare(ctx: ToolContext) -> Path:
    (folder := FOLDER / "workspace" / ctx.run_id).mkdir(parents=True, exist_ok=True)
    (folder / "out.txt").write_text("")
    (folder / "spec.txt").write_text("Write hello to out.txt.")
    return folder


def agents(wrap=lambda model: model):
    """`wrap` takes each model's name, and gives the model to use."""
    tools = [look, page, report, web, broken, job, pay, charge, ship, todo(), ask_user()]
    policy = Policy(allow=["tool:charge", "tool:ship", "tool:tamper", "write:**"], request_timeout=DECADE)

    def agent(name, model=MODEL, **options):
        return Agent(name, model=wrap(model), **{"tools": tools, "policy": policy, **options})

    sealed = [Check(lambda: True, seal="spec.txt"), FileContains("out.txt", "hello")]
    return [
        *(agent(wire, f"{wire}:example", instructions="Be exact.") for wire in WIRES),
        agent("clerk"),
        agent("lead", subagents=["clerk"]),
        agent("reader", "anthropic:example", tools=[page, todo()], context_window=8000),
        agent("typed", output=City, checks=[Review("Is it a city?")]),
        agent("guarded", guards=Guards(escalation=True, homeostat=True)),
        agent("planner", plan_first=True),
        agent("builder", tools=[files(), tamper], workspace=prepare, checks=sealed),
    ]
