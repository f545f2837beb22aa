import subprocess

import pytest

from outlast import Agent, InvalidInput
from outlast.cli.agents.options import AgentOptions
from outlast.cli.agents.places import moved, worktree_for


def git(folder, *words):
    subprocess.run(
        ["git", "-C", folder, "-c", "user.name=a", "-c", "user.email=a@example.com", *words], check=True
    )


def test_a_worktree_matches_the_workspace_and_a_refusal_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CEILING_DIRECTORIES", str(tmp_path))
    (repo := tmp_path.resolve() / "my repo").mkdir()

    def make(folder=repo, **more):
        return worktree_for(Agent("a", model="openai-chat:gpt-4o", workspace=folder, **more), "fix: it..")

    def refused(why, *args, **more):
        with pytest.raises(InvalidInput, match=why):
            make(*args, **more)

    refused("needs a git repository")
    git(repo, "init")
    refused("has none")
    for name in ("api", "new"):
        (repo / name).mkdir()
        (repo / name / "a").touch()
    git(repo, "add", "api")
    git(repo, "commit", "-m", "Begin")
    refused("has no folder new", repo / "new")
    refused("Give --workspace", lambda ctx: repo)
    refused("not in the worktree", subagents=[Agent("b", model="openai-chat:gpt-4o", workspace=repo / "api")])
    assert list(tmp_path.iterdir()) == [repo]

    made = make(repo / "api")
    assert (made.branch, made.workspace) == ("outlast/fix-it", tmp_path / "my repo.worktrees/fix-it/api")
    assert (made.workspace / "a").exists()
    refused("exists already")


def test_the_files_that_govern_a_run_move_with_its_workspace(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    options = AgentOptions(folder=old, file=old / "team/a.toml", rules=tmp_path / "rules")
    with pytest.raises(InvalidInput, match="give --workspace"):
        moved(options, old, None)
    assert moved(options, old, new) == options.replace(folder=new, workspace=new, file=new / "team/a.toml")
