"""The agents that the jobs use. A worker loads this file in the benchmark's folder."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from outlast import Agent, Approval, Budget, Cap, Policy, tool
from outlast.toolkit import files, project, shell, wait

_PAGES = json.loads(Path("pages.json").read_text())


class Line(BaseModel):
    path: str
    number: int
    text: str


class Findings(BaseModel):
    lines: list[Line]


@tool(read_only=True)
async def page(n: int) -> str:
    return _PAGES[n % len(_PAGES)]


@tool
async def pay(order: int) -> str:
    return f"Paid order {order}."


@tool(ask_if=lambda _, order: Approval(role="finance", count=2))
async def refund(order: int) -> str:
    return f"Refunded order {order}."


def _agent(name: str, **options: Any) -> Agent:
    usual = {
        "tools": [page, pay, refund, wait()],
        "policy": Policy(allow=["tool:pay", "exec:*", "write:**"], unattended=name in ("unattended", "lead")),
        "context_window": 128_000,
    }
    return Agent(name, model="openai-chat:gpt-4o", budget=Budget(turns=10**6), **usual | options)


plain = _agent("plain")
unattended = _agent("unattended")
typed = _agent("typed", output=Findings)
cramped = _agent("cramped", context_window=16_000)
capped = _agent("capped", caps=[Cap("tenant", usd=10**6, period="month")])
lead = _agent("lead", subagents=["lead"])
coders = [_agent(f"coder{n}", tools=[files(), shell(), project()], workspace=f"repo{n}") for n in (1, 10)]
