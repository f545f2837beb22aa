"""What every contender's agent is made of. This folder's programs run in the contenders' environments."""

INSTRUCTIONS = "Read the pages one at a time."
MODEL = "gpt-4o"
QUEUE = "bench"
PAGE_BYTES = 3500
# Stands in for each limit on turns, so that none stops a run.
NO_LIMIT = 1_000_000


async def page(n: int) -> str:
    """Read one page."""
    return f"Page {n}. ".ljust(PAGE_BYTES, "x")
