"""What the stack's workers serve. Put your own agents here."""

import hashlib
import os
import sys
from pathlib import Path

from outlast import Agent, Budget, ToolContext
from outlast.toolkit import Sandbox, ask_user, files, shell


def own_folder(ctx: ToolContext) -> Path:
    # Callers choose run ids, which may hold "/" or "..".
    folder = Path(os.environ["OUTLAST_WORKSPACES"], hashlib.sha256(ctx.run_id.encode()).hexdigest()[:32])
    folder.mkdir(exist_ok=True)
    return folder


# With no sandbox, an approved command could reach Temporal and answer the run's later requests.
if unconfined := Sandbox().shortfall():
    print("The agent has no shell, since the sandbox fails here. See docs/how-to/deploy.md.", file=sys.stderr)

assistant = Agent(
    "assistant",
    model=os.environ["OUTLAST_MODEL"],
    instructions="Help with the files in the workspace.",
    tools=[files(), ask_user(), *([] if unconfined else [shell()])],
    workspace=own_folder,
    budget=Budget(turns=100),
)
