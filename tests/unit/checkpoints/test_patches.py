"""Patches, held against `git apply`."""

import random

from outlast.checkpoints import files, patches
from outlast.core.log.trees import PLAIN, Change, File
from support.folders import everything, git, write


def test_git_applies_the_patch_of_any_text(tmp_path, monkeypatch):
    monkeypatch.setattr(patches, "_MAX_MATCHED", 8)
    dice, old, new, text = random.Random(1), tmp_path / "old", tmp_path / "new", ""
    for name in map(str, range(200)):
        lines = dice.choices(["a\n", "b\n", "\n", "c\r\n", "-- d\n", "\f\u2028é\n"], k=dice.randrange(40))
        lines = [line if dice.random() < 0.7 else f"{n}\n" for n, line in enumerate(lines)]
        write(old, {name: "".join(lines) + dice.choice(["", "end"])})
        for _ in range(dice.randrange(4)):
            at = dice.randrange(len(lines) + 1)
            lines[at : at + dice.randrange(3)] = dice.choices(["a\n", "x\n"], k=dice.randrange(3))
        write(new, {name: "".join(lines) + dice.choice(["", "end"])})
        (before, a), (after, b) = files.read(str(old), name), files.read(str(new), name)
        if before != after:
            text += patches.patch(name, Change(before, after), {before.digest: a, after.digest: b}.get)

    git(old, "apply", input=text.encode())

    assert everything(old) == everything(new)


def test_changes_far_apart_in_a_long_file_make_short_hunks():
    lines = [f"{n}\n" for n in range(50_000)]
    sides = {
        "old": "".join(lines).encode(),
        "new": "".join(["first\n", *lines[:30_000], *lines[30_001:], "last\n"]).encode(),
    }

    text = patches.patch("a", Change(File(PLAIN, "old"), File(PLAIN, "new")), sides.get)

    assert [line for line in text.splitlines()[3:] if line[0] in "+-"] == ["+first", "-30000", "+last"]
