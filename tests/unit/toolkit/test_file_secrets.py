"""Files that hold credentials, which the model sees as a mark."""

from dataclasses import replace

import pytest

from outlast.base.errors import ToolError
from outlast.base.redaction import Redactor
from outlast.toolkit import files
from outlast.toolkit._files.reading import PAGE_BYTES

read, write, edit, _, search = files()
KEY = "QQQQ1111QQQQ1111"


@pytest.fixture
def ctx(context):
    return replace(context(), redactor=Redactor([KEY]))


@pytest.mark.parametrize("line", ["postgres://ada:hunter2@db", KEY])
def test_the_mark_is_never_written_over_a_credential(ctx, put, line):
    file = put("config", text := f"debug = 0\nstore = {line}\n")
    shown = read(ctx, "config")
    changed = shown.replace("0", "1")

    for change in (
        lambda: write(ctx, "config", changed),
        lambda: edit(ctx, "config", shown, changed),
        lambda: edit(ctx, "config", text, changed),
    ):
        with pytest.raises(ToolError, match=r"\[hidden\] stands for a credential"):
            change()
    assert file.read_text() == text

    edit(ctx, "config", "debug = 0", "css = [hidden]")
    assert file.read_text() == f"css = [hidden]\nstore = {line}\n"
    write(ctx, "config", "store = $STORE\n")
    assert file.read_text() == "store = $STORE\n"


def test_a_page_or_an_excerpt_that_ends_inside_a_secret_shows_none_of_it(ctx, put):
    put("long", "." * (PAGE_BYTES - 8) + KEY + "." * 92 + "needle" + "." * 400)

    assert ".[hidden]\n[Part of line 1" in read(ctx, "long")
    assert read(ctx, "long", column=PAGE_BYTES + 1).startswith("[hidden].")
    assert search(ctx, "needle").startswith("long:1:…[hidden].")
