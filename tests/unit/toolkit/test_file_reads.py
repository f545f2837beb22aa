import re
import tracemalloc

import pytest

from outlast.base.errors import ToolError
from outlast.toolkit import files
from outlast.toolkit._files import searching

read, write, edit, ls, search = files()


@pytest.mark.parametrize("data", [b"a\nb\n", b"\xef\xbb\xbfa\r\nb\r\n", b"a\rb\r", b"a\r\nb\n"])
def test_a_file_reads_the_same_however_it_was_saved(data, ctx, put):
    put("f", data)
    assert read(ctx, "f") == "a\nb\n"
    assert search(ctx, "^[ab]$") == "f:1:a\nf:2:b"
    assert search(ctx, "^$").startswith("No matches")


def test_following_the_notes_reads_every_character_once(ctx, put):
    put("f", text := "é line\n" * 9000 + "😀" * 20_000 + "\nend")
    pages, onward = [], {}
    while True:
        page = read(ctx, "f", **onward)
        assert len(page.encode()) < 24 * 1024
        page, *note = re.split(r"\n\[.* Continue with (.*)\.\]$", page)
        pages.append(page)
        if not note:
            break
        onward = {key: int(value) for key, value in re.findall(r"(\w+)=(\d+)", note[0])}
    assert "".join(pages) == text


def test_offset_and_limit_count_lines(ctx, put):
    put("f", "a\nb\x0c\nc\n")
    assert read(ctx, "f", 2, 1) == "b\x0c\n\n[Lines 2-2 of a file of 7 bytes. Continue with offset=3.]"
    assert read(ctx, "f", 3, 1) == "c\n"
    with pytest.raises(ToolError, match="ends before line 4"):
        read(ctx, "f", 4)


def test_files_that_are_not_plain_text_say_so(ctx, put):
    put("empty", "")
    put("latin", b"caf\xe9")
    put("image", b"\x89PNG\0caf")
    assert "empty" in read(ctx, "empty")
    assert read(ctx, "latin").startswith("caf\ufffd\n[The file is not valid UTF-8")
    assert re.fullmatch(r"latin:1:caf\?\n.*not searched.*\n.*not valid UTF-8.*", search(ctx, "caf"))
    with pytest.raises(ToolError, match=r"8 bytes\) is binary"):
        read(ctx, "image")


def test_one_huge_line_is_read_and_searched_in_bounded_memory(ctx, put):
    put("f", b"a" * (32 << 20) + b"needle\nlast")
    tracemalloc.start()
    try:
        assert read(ctx, "f", 2) == "last"
        assert search(ctx, "needle|last") == f"f:1:…{'a' * 100}needle\nf:2:last"
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("pattern", ["needle", "^a", "a$", "^$", r"e\s*a"])
def test_chunk_edges_neither_hide_nor_invent_matches(pattern, ctx, put, monkeypatch):
    monkeypatch.setattr(searching, "CHUNK", 16)
    monkeypatch.setattr(searching, "_OVERLAP", 8)
    lines = [line for n in range(70) for line in (f"b{'a' * n}needle", *["a", ""][: n % 3])]
    put("f", "\n".join(lines) + "\n")
    found = [int(line.split(":")[1]) for line in search(ctx, pattern).split("\n") if line.startswith("f:")]
    assert found == [number for number, line in enumerate(lines, 1) if re.search(pattern, line)]


def test_no_pattern_can_hang_a_search(ctx, put):
    put("a" * 200, "a" * 5000 + "!")
    put(".gitignore", "*a" * 30 + "b")
    assert search(ctx, "(a+)+$").startswith("No matches")
    assert ls(ctx, pattern="*a" * 30 + "b").startswith("No files")


@pytest.mark.parametrize("pattern", ["f(", "(?<=a)b", r"a\nb"])
def test_a_pattern_that_cannot_work_is_explained(pattern, ctx):
    with pytest.raises(ToolError, match="The pattern"):
        search(ctx, pattern)


def test_ignored_files_are_skipped_unless_asked_for(ctx, put):
    put(".gitignore", b"\xef\xbb\xbfbuild/\r\n!\r\n*.log\r\n")
    put("src/.gitignore", "!keep.log\n/made.py\n")
    put("env/pyvenv.cfg", "")
    put("env/.gitignore", "*")
    skipped = ["build/a.log", ".git/HEAD", "node_modules/a.js", "env/lib/a.py", "src/made.py", "src/a.log"]
    for name in [*skipped, "src/keep.log", "src/sub/made.py"]:
        put(name)
    assert (
        search(ctx, "hidden")
        == search(ctx, "hidden", "src")
        == "src/keep.log:1:hidden\nsrc/sub/made.py:1:hidden"
    )
    for name in skipped:
        assert ls(ctx, name) == name
    for name in skipped[:4]:
        assert name in ls(ctx, name.split("/")[0]).split("\n")


@pytest.mark.parametrize(
    ("path", "pattern", "names"),
    [
        (".", "*.py", "a.py src/b.py src/x/c.py"),
        (".", "src/**/*.{js,py}", "src/b.py src/d.js src/x/c.py"),
        ("src", "x/*.py", "src/x/c.py"),
        ("src", "src/*.py", "src/b.py"),
    ],
)
def test_globs_choose_files(path, pattern, names, ctx, put):
    for name in ("a.py", "src/b.py", "src/x/c.py", "src/d.js"):
        put(name)
    assert ls(ctx, path, pattern).split() == names.split()
    assert sorted(search(ctx, "hidden", path, pattern).split()) == [
        f"{name}:1:hidden" for name in names.split()
    ]


def test_long_output_is_capped_and_says_so(ctx, put):
    for n in range(120):
        put(f"{n:0200}")
    put("f", "x\n" * 300)
    for reply in (ls(ctx), search(ctx, "x")):
        assert len(reply.encode()) < 24 * 1024
        assert "[Only the first" in reply


def test_a_name_with_a_line_break_is_one_result(ctx, put):
    put("a\nb")
    assert ls(ctx) == r'"a\nb"'
