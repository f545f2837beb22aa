from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outlast.base.errors import ToolError
from outlast.toolkit import project
from outlast.toolkit._project.skills import read_front_matter

read_skill = project()
told = read_skill.instructions


def skill(header, body="The body."):
    return f"---\n{header}\n---\n{body}\n"


def test_agents_md_comes_first_and_claude_md_stands_in(ctx, put, root):
    assert told(ctx) == ""
    put("CLAUDE.md", b"\xef\xbb\xbfUse tabs.\r\nCaf\xe9\r\n")
    put("AGENTS.md", "")
    assert told(ctx).startswith("# Instructions from the workspace's CLAUDE.md\n\nUse tabs.\nCaf\ufffd")
    put("AGENTS.md", "Use spaces.")
    assert told(ctx) == "# Instructions from the workspace's AGENTS.md\n\nUse spaces."
    (root / "AGENTS.md").unlink()
    (root / "AGENTS.md").symlink_to("CLAUDE.md")
    assert told(ctx).count("Use tabs.") == 1


def test_imports_are_followed_once_and_not_from_code(ctx, put):
    put("CLAUDE.md", "See @docs/a.md. Ask @someone or me@b.md. Not `x @b.md`\n```\n@b.md\n```")
    put("docs/a.md", "Alpha @c.md @../CLAUDE.md")
    put("docs/c.md", "Gamma @a.md")
    put("b.md")
    assert [told(ctx).count(word) for word in ("See", "Alpha", "Gamma", "hidden")] == [1, 1, 1, 0]


@pytest.mark.parametrize(
    ("text", "imported"),
    [
        ("See **@a.md**.", True),
        ('The rules ("@a.md")', True),
        ("@a.md#setup", True),
        ("@my\\ notes.md", True),
        ("Fence code with ```.\n@a.md", True),
        ("```x``` is code.\n@a.md", True),
        ("1. ```sh\n   x\n   ```\n@a.md", True),
        ("~~~\n@a.md\n~~~", False),
        ("````md\n```\n@a.md\n```\n````", False),
        ("<!-- Not now:\n@a.md\n-->", False),
    ],
)
def test_imports_are_found_in_markdown_as_people_write_it(ctx, put, text, imported):
    put("CLAUDE.md", text)
    put("a.md", "Alpha")
    put("my notes.md", "Alpha")
    assert ("Alpha" in told(ctx)) == imported


@pytest.mark.parametrize(
    "value", ['"Deploy" it', "'It's due'", "\n  Use when: asked", "\n  Use when: asked\n  twice", "\tA tab"]
)
def test_a_value_that_yaml_refuses_stands_as_written_and_spoils_no_other(value):
    header = f"name: 'a' # Quoted.\ndescription: {value}\n# A comment.\nlicense: MIT"
    assert read_front_matter(skill(header), "b")[:3] == ("a", " ".join(value.split()), "b")
    assert read_front_matter(skill(f"{header}\ndisable-model-invocation: true # By hand."), "b") is None


def test_nothing_outside_secret_or_denied_is_read(context, put, root, outside):
    put(".env")
    put("private/AGENTS.md")
    put("asks.md")
    (outside / "SKILL.md").write_text(skill("description: hidden"))
    put(".claude/skills/denied/SKILL.md", skill("description: hidden"))
    (root / ".claude/skills/linked").symlink_to(outside)
    (root / "AGENTS.md").symlink_to(outside / "note.txt")
    put("CLAUDE.md", f"Hello @.env @private/AGENTS.md @asks.md @../outside/note.txt @{outside}/note.txt")
    text = told(context(deny=["read:private/**", "read:**/denied/**"], ask=["read:asks.md"]))
    assert ("Hello" in text, "hidden" in text, "subfolders" in text) == (True, False, False)


def test_huge_files_are_cut_and_say_how_to_go_on(ctx, put):
    for name in ("AGENTS.md", "a.md", "b.md"):
        put(name, "@a.md @b.md\n" + "A rule.\n" * 100_000)
    assert len(text := told(ctx)) < 48_000
    assert ("Continue with offset=" in text, "go on in b.md" in text) == (True, True)


def test_the_files_of_subfolders_are_named(ctx, put):
    for name in ("api/AGENTS.md", "api/CLAUDE.md", "web/ui/CLAUDE.md", "node_modules/x/AGENTS.md"):
        put(name)
    assert told(ctx).endswith("first.\n- api/AGENTS.md\n- web/ui/CLAUDE.md")


def test_skills_are_listed_and_a_malformed_one_is_left_out_with_a_warning(ctx, put, root, caplog):
    put(
        ".agents/skills/a/SKILL.md",
        "\ufeff" + skill("name: a\ndescription: >\n  One\n  two.").replace("\n", "\r\n"),
    )
    put(".agents/skills/b/SKILL.md", skill("description: Use when: asked\nargument-hint: [x] [y]"))
    put(".agents/skills/bad/SKILL.md", skill("- not a mapping"))
    put(".agents/skills/bare/SKILL.md", "No header.")
    put(".agents/skills/mute/SKILL.md", skill("name: mute"))
    put(".agents/skills/README.md")
    put(".claude/skills/a/SKILL.md", skill("name: a\ndescription: Shadowed."))
    put(".claude/skills/manual/SKILL.md", skill("description: Deploys.\ndisable-model-invocation: true"))
    put("shared/SKILL.md", skill("name: 2024\ndescription: no\nmetadata:\n  a: b"))
    (root / ".claude/skills/linked").symlink_to("../../shared")
    assert told(ctx).endswith("read_skill first.\n- a: One two.\n- b: Use when: asked\n- 2024: no")
    assert [record.args[0].rpartition("/")[2] for record in caplog.records] == ["bad", "bare", "mute"]


def test_a_skill_is_found_in_a_group_and_under_a_name_in_any_case(ctx, put, root):
    put(".claude/skills/office/pdf/SKILL.md", skill("description: PDFs."))
    put(".claude/skills/office/pdf/examples/SKILL.md", skill("description: Part of a skill."))
    put(".claude/skills/quiet/skill.md", skill("description: Lower case."))
    (root / ".claude/skills/office/loop").symlink_to("..")
    assert told(ctx).endswith("read_skill first.\n- quiet: Lower case.\n- pdf: PDFs.")
    assert read_skill(ctx, "quiet").endswith("The body.\n")


def test_a_skill_and_its_files_are_loaded_on_demand(ctx, put):
    put(".agents/skills/pdf/SKILL.md", skill("description: PDFs."))
    put(".agents/skills/pdf/references/forms.md", "Forms.")
    put(".agents/skills/pdf/.env")
    assert read_skill(ctx, "pdf").endswith("The body.\n")
    assert (
        read_skill(ctx, "pdf", "references/forms.md")
        == "[The skill's paths are from .agents/skills/pdf/.]\nForms."
    )
    for args, why in [
        (["pfd"], 'mean "pdf"'),
        (["pdf", "../../../a"], "not in the"),
        (["pdf", ".env"], "Refused"),
    ]:
        with pytest.raises(ToolError, match=why):
            read_skill(ctx, *args)


@given(st.lists(st.sampled_from(["description", "name", ": ", "\n", " ", "x", *"[]{}&*!|>\"'#?-\\\0"])))
def test_any_front_matter_gives_a_skill_of_one_line_or_a_value_error(parts):
    with suppress(ValueError):
        found = read_front_matter(skill("description: x\n" + "".join(parts)), "folder")
        assert (bool(found.description), "\n" in found.name + found.description) == (True, False)
