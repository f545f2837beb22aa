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


def test_a_search_shows_the_lines_around_each_match_once(ctx, put):
    put("a", "\ufeffhit\r\n2\r\nhit\r\n4\r\n5\r\n" + "6" * 3_000_000 + "\r\nhit")
    put("b", "1\nhit\n")
    lines = search(ctx, "hit", context=1).split("\n")
    assert [line[:8] for line in lines] == [
        *("a:1:hit", "a-2-2", "a:3:hit", "a-4-4", "--", "a-6-6666", "a:7:hit"),
        *("--", "b-1-1", "b:2:hit"),
    ]
    put("c", "many\n" * 5000)
    assert search(ctx, "many", context=2).endswith("Narrow the path or the pattern.]")


def test_an_image_is_known_by_its_content_and_a_huge_one_is_refused(ctx, put):
    put("shots/a.dat", png := b"\x89PNG\r\n\x1a\n\0\0")
    assert (read(ctx, "shots/a.dat").data, read(ctx, "shots/a.dat").name) == (png, "a.dat")
    put("note.png", "GIF89a is a format.")
    assert read(ctx, "note.png") == "GIF89a is a format."
    put("huge.png", png + bytes(16 << 20))
    with pytest.raises(ToolError, match="over 16 MiB"):
        read(ctx, "huge.png")
