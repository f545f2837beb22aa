"""Text that is given as an argument, or on standard input."""

from outlast.base.errors import InvalidInput
from outlast.base.limits import MAX_TEXT


def read_message(given: str) -> str:
    """The text itself, or for `-` that of standard input."""
    if given != "-":
        return given
    try:
        with open(0, encoding="utf-8-sig", closefd=False) as stdin:
            return stdin.read(MAX_TEXT + 1)
    except UnicodeDecodeError:
        raise InvalidInput("The task on standard input is not UTF-8 text. Convert it first.") from None
