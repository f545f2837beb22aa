"""The tool with which a model takes back a call that is still open. Only a conversation shows it.

No rule or hook stops it, since the call that it was to stop would then go ahead.
"""

from typing import NamedTuple

from outlast.core.protocol.steps import WITHDRAW_TOOL

from .tool import tool


class Withdrawal(NamedTuple):
    call: int


@tool(name=WITHDRAW_TOOL, read_only=True, private=False)
async def withdraw_call(call: int) -> Withdrawal:
    """Take back a call of yours that a notice lists as still open, so that it does not run.

    Use it as soon as the user no longer wants the call. Saying so in a reply does not stop it.

    Args:
        call: Its number in the notice.
    """
    return Withdrawal(call)
