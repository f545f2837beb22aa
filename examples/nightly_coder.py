"""The agent and the activities of nightly.py: all that touches the disk or git."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from temporalio import activity

from outlast import Agent, Budget, Policy, ToolContext
from outlast.checks import Command
from outlast.toolkit import files, shell

REPOSITORY = os.environ["NIGHTLY_REPOSITORY"]
CHECKOUTS = Path("checkouts").absolute()
# The tests, and every file that can change which of them pytest runs.
SEALED = ["tests", "**/conftest.py", "*.toml", ".*.toml", "*.ini", ".*.ini", "setup.cfg"]


def git(folder: Path, *arguments: str) -> str:
    command = ["git", "-C", str(folder), *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=300).stdout.strip()


def checkout(ctx: ToolContext) -> Path:
    """A clone of the run's own. It appears whole or not at all, so this can run again after a crash."""
    folder = CHECKOUTS / ctx.run_id
    if not folder.exists():
        CHECKOUTS.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CHECKOUTS) as draft:
            git(Path.cwd(), "clone", "--quiet", "--no-local", "--", REPOSITORY, f"{draft}/clone")
            Path(draft, "clone").rename(folder)
    return folder


coder = Agent(
    "coder",
    model=os.environ["OUTLAST_MODEL"],
    instructions="Change only what is in src/. Run pytest before you finish, and say what you changed.",
    tools=[files(), shell()],
    workspace=checkout,
    policy=Policy(allow=["write:src/**", "exec:pytest *"], unattended=True),
    checks=[Command("pytest -q", seal=SEALED)],
    budget=Budget(turns=60, tokens=2_000_000, deadline="2h"),
)


@activity.defn
def publish(run_id: str) -> str | None:
    """Push the run's work to a branch of its own and name it, unless nothing changed. A retry replaces it."""
    folder, branch = CHECKOUTS / run_id, f"outlast/{run_id}"
    git(folder, "read-tree", "HEAD")
    git(folder, "add", "--all")
    tree = git(folder, "write-tree")
    if tree == git(folder, "rev-parse", "HEAD^{tree}"):
        return None
    author = ("-c", "user.name=Nightly coder", "-c", "user.email=nightly@example.invalid")
    commit = git(folder, *author, "commit-tree", tree, "-p", "HEAD", "-m", f"Make the tests pass ({run_id})")
    git(folder, "push", "--quiet", "--force", "origin", f"{commit}:refs/heads/{branch}")
    return branch


@activity.defn
def discard(run_id: str) -> None:
    shutil.rmtree(CHECKOUTS / run_id, ignore_errors=True)
