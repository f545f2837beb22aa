import os
from dataclasses import replace

import pytest

from outlast.base.errors import ToolError
from outlast.toolkit import ToolContext, files
from outlast.toolkit.paths import path_subject

read, write, edit, ls, search = files()
CALLS = {
    "read": read,
    "write": lambda ctx, path: write(ctx, path, "changed"),
    "edit": lambda ctx, path: edit(ctx, path, "hidden", "changed"),
    "list": ls,
    "search": lambda ctx, path: search(ctx, "hidden", path),
}
every_tool = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def test_the_tools_carry_their_labels():
    assert [(t.name, t.read_only, t.safe_to_rerun) for t in files()] == [
        ("read_file", True, True),
        ("write_file", False, True),
        ("edit_file", False, False),
        ("list_files", True, True),
        ("search_files", True, True),
    ]
    assert all(t.needs_workspace and not t.sends and (t.private or t is write) for t in files())


def test_a_subject_is_the_resolved_path(ctx, root, put):
    put("src/a.py")
    (root / "link").symlink_to("src")
    (root / "dangling").symlink_to("src/new.py")
    paths = ["", str(root), "src/..", f"{root}/src//a.py", "link/b/c.py", "dangling", "../workspace/x"]
    subjects = [path_subject(ctx, "write", path) for path in paths]
    assert [s.target for s in subjects] == [".", ".", ".", "src/a.py", "src/b/c.py", "src/new.py", "x"]
    assert not any(s.barred or s.guarded for s in subjects)


@every_tool
def test_no_path_leads_out_of_the_workspace(call, ctx, root, outside):
    (root / "out").symlink_to(outside)
    (root / "dangling").symlink_to(outside / "new.txt")
    for path in (
        "../outside/note.txt",
        f"{outside}/note.txt",
        "out/note.txt",
        "out/a/b",
        "dangling",
        f"{root}2/a",
    ):
        with pytest.raises(ToolError, match="outside the workspace"):
            call(ctx, path)
    assert [(path.name, path.read_text()) for path in outside.iterdir()] == [("note.txt", "hidden\n")]


@every_tool
def test_secrets_and_reserved_data_are_refused(call, context, root, put):
    ctx = context(reserved=(root / "data", root / "runs.db"))
    (root / ".env").symlink_to(put("settings.txt"))
    (root / "plain").symlink_to(put(".ENV.local"))
    for path in (".ENV.local", ".env", "plain", "data", "data/x", "runs.db", "runs.db-wal", "RUNS.db-shm"):
        with pytest.raises(ToolError, match="Refused"):
            call(ctx, path)
    assert not path_subject(ctx, "read", "database").barred


def test_git_is_closed_to_writes_until_a_rule_names_it(ctx, context):
    with pytest.raises(ToolError, match="belongs to git"):
        write(ctx, ".git/HEAD", "x")
    assert write(context(allow=["write:.git/**"]), ".git/HEAD", "x").startswith("Wrote")
    assert write(context(allow=["write:.git/config"]), ".git/config", "x").startswith("Wrote")


def test_a_write_that_nobody_allowed_does_not_run(context, root):
    with pytest.raises(ToolError, match="no rule allows"):
        write(context(allow=[]), "a", "x")
    assert not list(root.iterdir())


@every_tool
@pytest.mark.parametrize(("swapped", "to"), [("docs", "."), ("docs/note.txt", "note.txt")])
def test_a_link_swapped_in_after_the_check_is_not_followed(call, swapped, to, ctx, root, outside, put):
    put("docs/note.txt", "plain\n")

    def judge(subject):
        if not (root / "moved").exists():
            (root / swapped).rename(root / "moved")
            (root / swapped).symlink_to(outside / to)
        return ctx.judge(subject)

    try:
        reply = call(replace(ctx, judge=judge), "docs/note.txt")
    except ToolError as error:
        reply = str(error)
    assert "hidden" not in reply
    assert (outside / "note.txt").read_text() == "hidden\n"


async def test_a_link_swapped_during_the_wait_changes_the_subjects(ctx, root):
    before = await write.inspect(ctx, {"path": "a", "content": ""})
    (root / "a").symlink_to("b")
    assert (await write.inspect(ctx, {"path": "a", "content": ""})).subjects != before.subjects


@every_tool
def test_absurd_paths_get_a_tool_error(call, ctx, put):
    put("file")
    for path in ("a\0b", "a" * 256, "a/" * 3000, "\ud800", "file/below"):
        with pytest.raises(ToolError):
            call(ctx, path)
    with pytest.raises(ToolError, match="no workspace"):
        call(ToolContext(run_id="run"), "a")


def test_pipes_and_looping_links_never_block(ctx, root):
    os.mkfifo(root / "pipe")
    os.mkfifo(root / ".gitignore")
    (root / "loop").symlink_to("loop")
    for name in ("read", "write", "edit"):
        for path, cause in (("pipe", "pipe, socket or device"), ("loop", "loops"), (".", "is a folder")):
            with pytest.raises(ToolError, match=cause):
                CALLS[name](ctx, path)
    assert search(ctx, "x").startswith("No matches")


def test_list_and_search_reveal_only_what_may_be_read(context, root, outside, put):
    for name in (
        ".env",
        ".ssh/config",
        "Private/a",
        "asked.txt",
        "data/runs.db",
        "credentials",
        "b/credentials/c",
    ):
        put(name)
    (root / "out").symlink_to(outside)
    (root / "plain").symlink_to(".env")
    ctx = context(deny=["read:private"], ask=["read:asked.txt"], reserved=(root / "data",))
    assert ls(ctx) == "b/\nb/credentials/\nb/credentials/c"
    assert search(ctx, "hidden") == search(ctx, "hidden", "b/credentials") == "b/credentials/c:1:hidden"


def test_a_file_that_cannot_be_read_shows_in_no_edit_hint_or_diff(context, put):
    put("a")
    ctx = context(deny=["read:a"])
    with pytest.raises(ToolError, match="denies read:a"):
        edit(ctx, "a", "hiden", "x")
    assert "hidden" not in write.intent(ctx, path="a", content="x").preview()
