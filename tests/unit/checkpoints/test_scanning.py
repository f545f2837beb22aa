"""Which files a checkpoint holds."""

import os

import pytest

from outlast.base.redaction import Redactor
from outlast.checkpoints import scanning
from outlast.checkpoints.scanning import Private, Scan, TooLarge
from outlast.core.policy.policy import Policy
from support.folders import everything, git, write


def paths(folder, prefix=""):
    below = (paths(each, f"{prefix}{name}/") for name, each in folder.folders.items())
    return {prefix + name for name, file in folder.tree.files.items() if file.mode}.union(*below)


def scanned(root, **private):
    return paths(Scan(str(root), Private(**private)).top)


def by_git(root):
    return set(os.fsdecode(git(root, "ls-files", "-z", "-co", "--exclude-standard")).split("\0")[:-1])


@pytest.mark.parametrize(
    ("init", "index"),
    [
        ((), "--index-version=2"),
        ((), "--index-version=4"),
        ((), "--split-index"),
        (("--object-format=sha256",), "--index-version=3"),
    ],
)
def test_it_holds_what_git_sees_in_a_repository_a_subfolder_and_a_worktree(tmp_path, init, index):
    long = f"build/{'x' * 200}"
    names = [
        "a.log",
        "keep.log",
        "forced.log",
        "build/out",
        "build/in/forced",
        long,
        "src/b.log",
        "src/x",
        "src/gen/y",
        "mine",
        "z",
    ]
    rules = {".gitignore": "*.log\r\n!keep.log\nbuild/\n\\\n", "src/.gitignore": "/gen\n"}
    repo = write(tmp_path / "repo", dict.fromkeys(names, "1") | rules)
    git(repo, "init", *init)
    write(repo, {".git/info/exclude": "mine"})
    git(repo, "add", "-f", "forced.log", "build/in/forced", long, "z", *rules)
    git(repo, "commit", "-m", "First")
    git(repo, "add", "--intent-to-add", "src/x")
    git(repo, "update-index", index)
    git(repo, "worktree", "add", linked := tmp_path / "linked")
    write(linked, {"mine": "1", "new": "1", "c.log": "1"})

    for folder in (repo, repo / "src", repo / "build", linked):
        assert scanned(folder) == by_git(folder)
    assert {"forced.log", "build/in/forced", long} < scanned(repo)
    assert scanned(repo / "src/gen") == {"y"}


def test_a_nested_repository_has_its_own_rules_and_nothing_of_git_is_run_or_changed(tmp_path):
    root = write(
        tmp_path / "root",
        {
            ".gitignore": "*.txt",
            ".gitattributes": "* filter=x text",
            "in/a.txt": "1\r\n",
            "in/b": "",
            "in/.gitignore": "b",
        },
    )
    for repo in (root, root / "in"):
        git(repo, "init")
        for key in ("core.fsmonitor", "filter.x.clean"):
            git(repo, "config", key, f"touch {tmp_path}/ran")
    before = everything(tmp_path)

    scan = Scan(str(root), Private())

    assert paths(scan.top) == {".gitignore", ".gitattributes", "in/a.txt", "in/.gitignore"}
    assert b"1\r\n" in scan.fresh.values()
    assert everything(tmp_path) == before


def test_secrets_denied_paths_caches_and_what_links_lead_to_are_left_out(tmp_path):
    hidden = [
        ".env",
        "certs/a.pem",
        "hr/pay.csv",
        "store.db-wal",
        "data/x",
        "node_modules/x",
        "a/__pycache__/x",
    ]
    root = write(
        tmp_path / "root", dict.fromkeys(hidden, "hidden") | {"ok": "1", "config": "key=sk-12345678"}
    )
    (root / "out").symlink_to(write(tmp_path / "outside", {"x": "hidden"}))
    os.mkfifo(root / "pipe")
    private = Private(
        Policy(deny=["read:hr"]).deny, (root / "store.db", root / "data"), Redactor(["sk-12345678"])
    )

    scan = Scan(str(root), private)

    assert paths(scan.top) == {"ok", "out"}
    assert set(scan.fresh.values()) == {b"1", bytes(tmp_path / "outside")}
    assert b"hr" not in scan.top.tree.encode()


def test_only_changed_files_are_read_again_and_the_hash_covers_files_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "SETTLED_NS", -(10**9))
    first = Scan(str(write(tmp_path, {"a/x": "1", "a/y": "1", "b/z": "1"})), Private()).top
    read, real = [], scanning.read_in
    monkeypatch.setattr(scanning, "read_in", lambda *args: read.append(args[1]) or real(*args))

    second = Scan(str(write(tmp_path, {"a/x": "22"})), Private(), first).top
    assert (read, second.folders["b"] is first.folders["b"]) == (["x"], True)
    assert second.digest == Scan(str(tmp_path), Private()).top.digest != first.digest

    write(tmp_path, {"a/x": "1", "c/__pycache__/x": "1"})
    assert Scan(str(tmp_path), Private()).top.sha256 == first.sha256 != second.sha256


@pytest.mark.parametrize(
    ("limit", "words"),
    [("MAX_NAMES", "2 files and folders"), ("MAX_BYTES", "MiB"), ("_MAX_DEPTH", "2 nested")],
)
def test_a_workspace_over_a_limit_is_given_up(tmp_path, monkeypatch, limit, words):
    monkeypatch.setattr(scanning, limit, 2)
    with pytest.raises(TooLarge, match=words):
        scanned(write(tmp_path, {"a/b/c/d": "123"}))
