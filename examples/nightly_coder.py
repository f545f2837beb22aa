"""The agent and the activities of nightly.py: all that touches the disk or git."""

import os
import shutil
import subprocess
from pathlib import Path

from temporalio import activity

from outlast import Agent, Budget, Policy, ToolContext
from outlast.checks import Command
from outlast.toolkit import Sandbox, files, project, shell

REPOSITORY = os.environ["NIGHTLY_REPOSITORY"]
SETUP = os.environ.get("NIGHTLY_SETUP", "python3 -m venv .venv && .venv/bin/pip install --quiet -e . pytest")
TEST = os.environ.get("NIGHTLY_TEST", "pytest -q")
HOSTS = os.environ.get("NIGHTLY_PACKAGE_HOSTS", "").split()
CHECKOUTS = Path("checkouts").absolute()
# Every file that can change which tests are run.
SEALED = ["**/conftest.py", "*.toml", ".*.toml", "*.ini", ".*.ini", "setup.cfg", "package.json"]
WRITABLE = ["src/**", "tests/**", "test/**", "docs/**", "CHANGE*", ".git/**"]


def git(folder: Path, *arguments: str) -> str:
    command = ["git", "-C", str(folder), *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=300).stdout.strip()


def checkout(ctx: ToolContext) -> Path:
    """A clone of the run's own. One that was left half made is made again, so a crash does no harm."""
    folder, ready = CHECKOUTS / ctx.run_id, CHECKOUTS / ctx.run_id / ".git" / "ready"
    if not ready.exists():
        discard(ctx.run_id)
        git(Path.cwd(), "clone", "--quiet", "--no-local", "--", REPOSITORY, str(folder))
        (folder / ".git" / "info").mkdir(exist_ok=True)
        (folder / ".git" / "info" / "exclude").write_text(".venv\nnode_modules\n*.egg-info\n")
        subprocess.run(SETUP, shell=True, cwd=folder, check=True, timeout=1800)
        ready.touch()
    return folder


sandbox = Sandbox(network=HOSTS or False, env=["PIP_INDEX_URL", "npm_config_registry"])
coder = Agent(
    "coder",
    model=os.environ["OUTLAST_MODEL"],
    instructions=f"Run `{TEST}` and commit before you finish, and say what you changed.",
    tools=[project(), files(), shell(sandbox)],
    workspace=checkout,
    policy=Policy(allow=["exec:*", *(f"write:{path}" for path in WRITABLE)], unattended=True),
    checks=[Command(TEST, seal=SEALED, seal_existing=["tests/*", "test/*"])],
    budget=Budget(turns=200, tokens=5_000_000, deadline="6h"),
)


@activity.defn
def publish(run_id: str) -> str | None:
    """Push the run's work to a branch of its own and name it, unless nothing changed. A retry replaces it."""
    folder, branch = CHECKOUTS / run_id, f"outlast/{run_id}"
    # The files are what the check has passed, so they are the last commit, whatever the agent committed.
    git(folder, "read-tree", "HEAD")
    git(folder, "add", "--all")
    tree, commit = git(folder, "write-tree"), git(folder, "rev-parse", "HEAD")
    if tree == git(folder, "rev-parse", "origin/HEAD^{tree}"):
        return None
    if tree != git(folder, "rev-parse", "HEAD^{tree}"):
        author = ("-c", "user.name=Nightly coder", "-c", "user.email=nightly@example.com")
        commit = git(folder, *author, "commit-tree", tree, "-p", "HEAD", "-m", f"Finish the work of {run_id}")
    git(folder, "push", "--quiet", "--force", "origin", f"{commit}:refs/heads/{branch}")
    return branch


@activity.defn
def discard(run_id: str) -> None:
    shutil.rmtree(CHECKOUTS / run_id, ignore_errors=True)
