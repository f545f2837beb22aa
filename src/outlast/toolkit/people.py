"""Tools whose result comes from a person. Each function gives the text that the person sees."""

from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from outlast.core.policy.gate import PLAN_TOOL

from .tool import Tool, tool

# The pattern stays out of the schema, since llama.cpp would refuse the request.
Text = Annotated[str, Field(pattern=r"\S"), WithJsonSchema({"type": "string"})]


async def _ask_user(question: Text) -> str:
    """Ask the user a question and wait for the answer. Use it only for what you cannot find out yourself.

    Args:
        question: One question, with all that is needed to answer it.
    """
    return question


async def _propose_plan(plan: Text) -> str:
    """Put your plan to a person. Until they approve one, you can only read.

    Args:
        plan: What you will change and how, step by step.
    """
    return plan


_ASK_USER = tool(_ask_user, name="ask_user", read_only=True, private=False).replace(request="question")
PROPOSE_PLAN = tool(_propose_plan, name=PLAN_TOOL, read_only=True, private=False).replace(request="plan")


def ask_user() -> Tool[..., Any]:
    """A tool with which the model puts a question to a person."""
    return _ASK_USER
