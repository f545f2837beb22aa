"""The agents that a worker serves. BENCH_AGENTS names more, each a feature and a size, as in `tools-20`."""

import asyncio
import os
import time
from typing import Any

from outlast import Agent, Budget, Policy, tool
from outlast.checks import Check
from outlast.toolkit import files


@tool(read_only=True)
async def page(n: int) -> str:
    """Read a page.

    Args:
        n: The page's number.
    """
    return f"Page {n}. ".ljust(4096, "x")


@tool(read_only=True)
async def linger() -> str:
    await asyncio.sleep(100)
    return "Waited."


@tool
async def stamp() -> str:
    return str(time.time())


def _agent(name: str, **options: Any) -> Agent:
    return Agent(
        name, model="openai-chat:gpt-4o", budget=Budget(turns=10**6), context_window=128_000, **options
    )


# None matches a file of the benchmark, though some come close.
_RULE_KINDS = ("src/part{}/secret.py", "private{}/**", "**/*.ext{}", "**/cache{}/**", "src/*/file{}-[ab]?.py")


def _sized(name: str) -> Agent:
    feature, count = name.split("-")
    size = int(count)
    if feature == "tools":
        more = [tool(name=f"page_{n}", read_only=True)(page.function) for n in range(size - 1)]
        return _agent(name, tools=[page, *more])
    if feature == "calls":
        return _agent(name, tools=[page])
    rules = [f"read:private{n}/**/*.txt" for n in range(size)] if feature == "rules" else []
    if feature == "guarded":
        rules = [f"read:{_RULE_KINDS[n % len(_RULE_KINDS)].format(n)}" for n in range(size)]
    checks = [Check(lambda: True, seal=["src"])] if feature == "seals" else []
    return _agent(name, tools=[files()], workspace=name, policy=Policy(deny=rules), checks=checks)


plain = _agent("plain", tools=[page, linger, stamp])
globals().update({name: _sized(name) for name in os.environ.get("BENCH_AGENTS", "").split()})
