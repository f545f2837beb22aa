"""A fork's copy of a workspace works by itself, and never leads back to its source."""

import os

import pytest

from outlast.checkpoints.copying import copy_workspace
from support.folders import everything, git, write


def copied(source, *leave):
    (target := source.with_name("fork")).mkdir()
    copy_workspace(str(source), str(target), {str(source / name) for name in leave})
    return target


@pytest.mark.parametrize("kind", ["main", "linked"])
def test_a_commit_in_the_copy_leaves_the_sources_repository_alone(tmp_path, kind):
    main = write(tmp_path / "main", {"a": "1"})
    for command in ("init -b main", "add .", "commit -m First", "worktree add ../linked"):
        git(main, *command.split())
    if kind == "main":
        git(main, "config", "core.worktree", main)
    write(main, {".git/index.lock": ""})
    before = everything(main), everything(tmp_path / "linked")

    fork = write(copied(tmp_path / kind), {"a": "2"})
    git(fork, "commit", "-am", "Second")

    assert git(fork, "log", "--format=%s", kind) == b"Second\nFirst\n"
    assert len(git(fork, "worktree", "list").splitlines()) == 1
    assert (everything(main), everything(tmp_path / "linked")) == before


@pytest.mark.parametrize("setting", ["update-index --split-index", "sparse-checkout set kept"])
def test_a_linked_worktrees_submodule_and_index_work_in_the_copy(tmp_path, setting):
    main, local = write(tmp_path / "main", {"kept/a": "1", "other/b": "1"}), "-c protocol.file.allow=always"
    for repo in (write(tmp_path / "lib", {"c": "1"}), main):
        for command in ("init -b main", "add .", "commit -m First"):
            git(repo, *command.split())
    for command in (f"{local} submodule add ../lib kept/lib", "commit -m Second", "worktree add ../linked"):
        git(main, *command.split())
    for command in (f"{local} submodule update --init", setting):
        git(linked := tmp_path / "linked", *command.split())
    before = everything(main), everything(linked)

    fork = copied(linked)

    assert git(fork, "status", "--porcelain") == b""
    git(write(fork / "kept/lib", {"c": "2"}), "commit", "-am", "Third")
    git(fork, "commit", "-am", "Fourth")
    assert git(fork, "show", "--name-only", "--format=") == b"kept/lib\n"
    assert (everything(main), everything(linked)) == before


def test_an_environment_and_links_lead_to_the_copy_and_outlasts_data_stays_behind(tmp_path):
    source, site = tmp_path / "app", ".venv/lib/python3.12/site-packages"
    files = {".venv/pyvenv.cfg": "", ".venv/bin/pytest": f"#!{source}/.venv/bin/python", "store.db": ""}
    write(source, files | {f"{site}/app.pth": f"{source}/src\n{source}2", "notes": str(source)})
    write(source, {"nested/.git": f"gitdir: {tmp_path}", ".git/commondir": "planted"})
    (source / ".git/logs").symlink_to(tmp_path)
    (source / ".venv/bin/pytest").chmod(0o755)
    (source / "link").symlink_to(source / "notes")
    os.mkfifo(source / "pipe")

    fork = copied(source, "store.db")

    assert everything(fork) == {
        ".venv/pyvenv.cfg": (b"", 0),
        ".venv/bin/pytest": (f"#!{fork}/.venv/bin/python".encode(), 0o100),
        f"{site}/app.pth": (f"{fork}/src\n{source}2".encode(), 0),
        "notes": (bytes(source), 0),
        "link": fork / "notes",
    }
