"""Outlast's agent, for `outlast worker`. The window is so large that nothing is ever summarised.

The tool has every default, so it counts as one with side effects and needs a rule that allows it.
"""

from reading import INSTRUCTIONS, MODEL, NO_LIMIT, page

from outlast import Agent, Budget, Policy, tool

reader = Agent(
    "reader",
    model=f"openai-chat:{MODEL}",
    instructions=INSTRUCTIONS,
    tools=[tool(page)],
    policy=Policy(allow=["tool:page"]),
    budget=Budget(turns=NO_LIMIT),
    context_window=10_000_000,
)
