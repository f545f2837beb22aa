"""The tool with which a model takes back a call that is still open. Only a conversation shows it."""

from typing import NamedTuple

from .tool import tool

WITHDRAW_TOOL = "withdraw_call"


class Withdrawal(NamedTuple):
    call: int


@tool(name=WITHDRAW_TOOL, read_only=True, private=False)
async def withdraw_call(call: int) -> Withdrawal:
    """Take back a call of yours that a notice lists as still open, so that it does not run.

    Args:
        call: Its number in the notice.
    """
    return Withdrawal(call)
