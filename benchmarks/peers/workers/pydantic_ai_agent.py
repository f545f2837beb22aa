"""Pydantic AI's agent, in two forms.

Its docs name the model by a string and make the agent in the workflow's file. The sandbox then makes the
agent again for each run, and each request opens a connection. `SHARED` is made once and keeps its client.
"""

import os

from pydantic_ai import Agent
from pydantic_ai.durable_exec.temporal import TemporalDurability
from pydantic_ai.models.openai import OpenAIChatModel
from reading import INSTRUCTIONS, MODEL, page


def make_agent(model: OpenAIChatModel | str = f"openai-chat:{MODEL}") -> Agent[None, str]:
    return Agent(
        model, name="reader", instructions=INSTRUCTIONS, tools=[page], capabilities=[TemporalDurability()]
    )


SHARED = make_agent(OpenAIChatModel(MODEL)) if os.environ.get("BENCH_SHARED") else None
