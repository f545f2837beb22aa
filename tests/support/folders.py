"""Folders and git repositories to take checkpoints of."""

import os
import subprocess
from pathlib import Path

from outlast import Agent, Policy, ToolContext, tool
from support.replies import call, say
from support.runs import MODEL


def git(folder, *args, input=None):
    env = {**os.environ, "GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    done = subprocess.run(
        ["git", *identity, *map(str, args)],
        cwd=folder,
        env=env,
        input=input,
        capture_output=True,
        timeout=60,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def write(folder, files):
    """A value of None deletes the file."""
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            path.unlink()
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def texts(folder):
    return {
        str(each.relative_to(folder)): each.read_text() for each in Path(folder).rglob("*") if each.is_file()
    }


def everything(folder):
    """Each file's bytes and whether it is executable, and each link's target."""
    return {
        str(each.relative_to(folder)): each.readlink()
        if each.is_symlink()
        else (each.read_bytes(), each.stat().st_mode & 0o100)
        for each in Path(folder).rglob("*")
        if each.is_symlink() or each.is_file()
    }


@tool(repeatable=True)
def put(ctx: ToolContext, files: dict[str, str | None]) -> str:
    """Write or delete files."""
    write(ctx.workspace, files)
    return "Written."


@tool
def gate() -> str:
    """Wait for a person."""
    return "Open."


def writer(workspace, name="writer", *, deny=(), **options):
    policy = Policy(allow=["tool:put"], deny=deny)
    return Agent(name, model=MODEL, tools=[put, gate], policy=policy, workspace=workspace, **options)


def puts(**files):
    return call("put", files=files)


DONE = say("Done.")
