import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from outlast.base.errors import ToolError
from outlast.toolkit import files
from outlast.toolkit._files.editing import edited, overwritten

read, write, edit, ls, search = files()
BOM = b"\xef\xbb\xbf"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\nc", b"a\nx\nb\nc"),
        (BOM + b"a\r\nb\r\nc", BOM + b"a\r\nx\r\nb\r\nc"),
        (b"a\rb\rc", b"a\rx\rb\rc"),
        (b"a\nb\r\nc", b"a\nx\nb\r\nc"),
    ],
)
def test_edits_and_overwrites_keep_line_ends_mark_and_permissions(before, after, ctx, put):
    for change in (lambda: edit(ctx, "f", "a\nb", "a\nx\nb"), lambda: write(ctx, "f", "a\nx\nb\nc")):
        (file := put("f", before)).chmod(0o751)
        change()
        assert (file.read_bytes(), file.stat().st_mode & 0o777) == (after, 0o751)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.text("ab\r\né", max_size=20), st.text("ab\n", min_size=1, max_size=3), st.text("abc\n", max_size=3))
def test_an_edit_is_a_replacement_in_the_text_that_the_model_reads(body, old, new):
    def plain(text):
        return text.replace("\r\n", "\n").replace("\r", "\n")

    assert overwritten(body.encode(), plain(body)) == body.encode()
    assume(old != new)
    body = f"{body}{old}"
    if old in plain(body):
        data, count = edited(body.encode(), old, new, replace_all=True)
        assert (plain(data.decode()), count) == (plain(body).replace(old, new), plain(body).count(old))


def test_a_new_file_gets_its_folders_and_respects_the_umask(ctx, root):
    previous = os.umask(0o027)
    try:
        write(ctx, "a/b/c", "é\r\n")
    finally:
        os.umask(previous)
    assert (root / "a/b/c").read_bytes() == "é\r\n".encode()
    assert [(root / name).stat().st_mode & 0o777 for name in ("a", "a/b/c")] == [0o750, 0o640]


def test_a_write_through_a_link_keeps_the_link(ctx, root, put):
    (root / "link").symlink_to(put("real"))
    write(ctx, "link", "new")
    assert (root / "link").is_symlink()
    assert (root / "real").read_text() == "new"


def test_a_failed_write_leaves_the_old_file_and_no_draft(ctx, root, put, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    put("f", "old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="No space left"):
        write(ctx, "f", "new")
    assert [path.read_text() for path in root.iterdir()] == ["old"]


def test_edits_at_the_same_time_are_all_kept(ctx, put):
    file = put("f", "".join(f"<{n}>" for n in range(16)))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: edit(ctx, "f", f"<{n}>", "x"), range(16)))
    assert file.read_text() == "x" * 16


def test_bytes_that_are_not_utf8_survive(ctx, put):
    file = put("f", b"caf\xe9 one\n")
    edit(ctx, "f", "one", "two")
    for change in (lambda: edit(ctx, "f", "two", "é"), lambda: write(ctx, "f", "caf\ufffd")):
        with pytest.raises(ToolError, match="not UTF-8"):
            change()
    assert file.read_bytes() == b"caf\xe9 two\n"


@pytest.mark.parametrize(
    ("data", "old", "cause"),
    [
        ("x\n\treturn total\n", "    return total", "line 2, differs only in white space:\n\treturn total"),
        ("x\nreturn total\n", "return totals", "line 2, is the nearest"),
        ("a\nb\na\n", "a", "at lines 1, 3"),
        ("aaa", "aa", "more than once"),
        ("new", "new", "the same"),
        ("a".encode("utf-16"), "a", "UTF-16"),
    ],
)
def test_a_failed_edit_says_what_to_do(data, old, cause, ctx, put):
    put("f", data)
    with pytest.raises(ToolError, match=cause):
        edit(ctx, "f", old, "new")


def test_an_edit_past_the_size_limit_is_refused(ctx, put):
    file = put("f", "a" * 10_000)
    with pytest.raises(ToolError, match="10 MiB"):
        edit(ctx, "f", "a", "b" * 1_000_000, replace_all=True)
    os.truncate(file, 1 << 30)
    with pytest.raises(ToolError, match="10 MiB"):
        edit(ctx, "f", "a", "b")


def test_the_preview_is_a_diff_and_changes_nothing(ctx, put):
    file = put("f", text := "".join(f"{n}\n" for n in range(1, 5000)))
    preview = edit.intent(ctx, path="f", old_text="\n3000\n", new_text="\nx\n").preview()
    assert preview.startswith("--- a/f\n+++ b/f\n@@ -2997,7 +2997,7 @@\n 2997\n 2998\n 2999\n-3000\n+x\n")
    assert "+x\n" in write.intent(ctx, path="new/g", content="x\n").preview()
    assert "left out" in write.intent(ctx, path="f", content="x\n" * 50_000).preview()
    assert "will fail" in edit.intent(ctx, path="f", old_text="?", new_text="!").preview()
    assert file.read_text() == text
