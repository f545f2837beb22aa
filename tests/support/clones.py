"""An agent whose workspace a function makes, on the disk of the machine that runs it."""

import os
from pathlib import Path

from support.folders import write, writer


def clone_on(disk):
    return lambda ctx: write(
        Path(disk, ctx.run_id), {"kept": "1", "edited": "1", "deleted": "1", ".gitignore": "log"}
    )


agent = writer(clone_on(os.environ.get("DISK")))
