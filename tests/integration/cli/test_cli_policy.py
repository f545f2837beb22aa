"""Agent files, rules files and `outlast policy explain`."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from outlast.cli.agents.options import AgentOptions
from outlast.cli.agents.rules_file import _read_line, _write_line, read_rules, save_rules
from outlast.cli.live.edits import with_values
from outlast.core.policy.rules import Rule, Subject
from outlast.core.protocol.offers import offered_rules
from outlast.core.protocol.requests import Request

MODEL = 'model = "openai-chat:gpt-4o"\n'
AGENT = f"""{MODEL}tools = ["files", "shell", "fetch"]
[sandbox]
isolated = true
[policy]
allow = ["write:**", "exec:pytest *", "net:*.example.org"]
ask = ["write:docs/**"]
deny = ["exec:rm *"]
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("coder.toml").write_text(AGENT, encoding="utf-8-sig", newline="\r\n")
    Path("kept").write_text("# mine\nwrite:docs/a.md  # why\n", encoding="utf-8-sig", newline="\r\n")
    Path("link").symlink_to("docs")


@pytest.fixture
def explain(cli):
    def run(*args):
        ran = cli("policy", "explain", *args, "--json")
        assert ran.exit_code == 0, ran.stderr
        return json.loads(ran.stdout)

    return run


@pytest.mark.parametrize(
    ("args", "effect", "rule"),
    [
        (["write:src/a.py"], "allow", "write:**"),
        (["write:src/a.py", "--deny", "write:src/"], "deny", "write:src/**"),
        (["write:src/a.py", "--ask", "write:**/*.py"], "ask", "write:**/*.py"),
        (["write:link/a.md"], "ask", "write:docs/**"),
        (["write:link/a.md", "--unattended"], "deny", "write:docs/**"),
        (["write:link/a.md", "--rules", "kept"], "allow", "write:docs/a.md"),
        (["write:src/../coder.toml"], "deny", "write:coder.toml"),
        (["write:kept", "--rules", "kept"], "deny", "write:kept"),
        (["write:project/coder.toml", "--workspace", ".."], "deny", "write:project/coder.toml"),
        (["read:../outside"], "deny", None),
        (["read:.ENV.local"], "deny", None),
        (["exec:pytest -q"], "allow", "exec:pytest *"),
        (["exec:pytest; rm x"], "deny", "exec:rm *"),
        (["exec:pytest > coder.toml"], "deny", "write:coder.toml"),
        (["exec:pytest $(ls)"], "ask", None),
        (["net:HTTPS://Docs.Example.org./a"], "allow", "net:*.example.org"),
        (["net:docs.example.org", "--tainted"], "ask", None),
        (["tool:read_file"], "allow", None),
        (["tool:write_file", "--arguments", '{"path": "docs/b", "content": ""}'], "ask", "write:docs/**"),
    ],
)
def test_explain_gives_the_ruling_that_a_run_would(args, effect, rule, explain):
    found = explain(*args, "--agent", "coder.toml")
    assert (found["effect"], found["rule"]) == (effect, rule)


def test_explain_rules_on_each_subject_and_on_the_whole(cli):
    lines = cli("policy", "explain", "exec:pytest; rm x", "--agent", "coder.toml").stdout.splitlines()
    assert {"allow exec:pytest", "deny  exec:rm x", "deny  the whole call to shell"} <= set(lines)


def test_an_agent_file_is_not_read_unless_it_is_named(explain):
    Path("outlast.toml").write_text(AGENT)
    assert explain("write:src/a.py")["effect"] == "ask"


@pytest.mark.parametrize("name", ["a[1].toml", "~a.toml", "a\\b.toml", " a*.toml"])
def test_an_agent_file_of_any_name_is_protected(name, explain):
    Path(name).write_text(f'name = "a"\n{AGENT}')
    assert explain(f"write:./{name}", "--agent", f"./{name}")["effect"] == "deny"


def test_every_key_reaches_the_agent_and_the_options_survive_json(tmp_path):
    (file := tmp_path / "writer.toml").write_text(
        f'{MODEL}instructions = "Hi"\nworkspace = "project"\nplan_first = true\ncontext_window = 9000\n'
        'tools = ["ask_user"]\n[budget]\nusd = 2\ndeadline = 2030-01-01T00:00:00Z\n'
        "[settings]\nmax_output_tokens = 7"
    )
    options = AgentOptions(file=file, allow=["tool:x"], rules=Path("kept").absolute(), folder=tmp_path)
    agent = AgentOptions.model_validate_json(options.model_dump_json()).build()
    assert (agent.name, agent.instructions, agent.workspace) == ("writer", "Hi", tmp_path / "project")
    assert (list(agent.toolbox), agent.context_window) == (
        ["ask_user", "read_result", "propose_plan", "withdraw_call"],
        9000,
    )
    assert (agent.budget.usd, agent.budget.deadline.year, agent.settings.max_output_tokens) == (2, 2030, 7)
    rules = (*agent.policy.allow, *agent.policy.remembered, *agent.policy.deny)
    assert list(map(str, rules)) == ["tool:x", "write:docs/a.md", "write:kept"]


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("bad.toml", f"{MODEL}tool = []", 'Did you mean "tools"'),
        ("bad.toml", f'{MODEL}tools = ["shel"]', 'Did you mean "shell"'),
        ("bad.toml", f"{MODEL}[policy]\nalow = []", 'Did you mean "allow"'),
        ("bad.toml", f"{MODEL}tools = [\n", "line 2"),
        ("bad.toml", f"{MODEL}\nname = x\n", "line 3"),
        ("bad.toml", f'{MODEL}workspace = "gone"', "is not a folder"),
        ("bad.toml", 'model = "opnai-chat:x"', "openai-chat"),
        ("bad.toml", "", "model: it is missing"),
        ("bad.rules", "\nexce:ls", 'line 2: rule "exce:ls" has an unknown act'),
        ("bad.rules", "exec:ls\u200b", "U+200B"),
        ("bad.rules", '"exec:ls" x', "only a # comment"),
    ],
)
def test_a_mistake_in_a_file_names_the_file_and_the_fix(name, text, expected, cli):
    Path(name).write_text(text)
    ran = cli("policy", "explain", "read:a", "--agent" if "toml" in name else "--rules", name)
    assert (ran.exit_code, ran.stderr.count("\n")) == (1, 1)
    assert name in ran.stderr
    assert expected in ran.stderr


def test_rules_added_at_once_are_all_kept_after_the_bytes_that_were_there():
    (file := Path("kept")).write_bytes(before := file.read_bytes() + b"exec:ls")
    file.chmod(0o640)
    Path("alias").symlink_to(file)
    rules = [Rule(act="tool", pattern=f"t{n}") for n in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda rule: save_rules(Path("alias"), [rule, rules[0]]), rules))
    assert file.read_bytes().startswith(before + b"\r\n")
    assert (file.read_bytes().count(b"\r\n"), file.stat().st_mode & 0o777) == (11, 0o640)
    assert set(read_rules(file)[2:]) == set(rules)


@given(st.text(max_size=30))
@example(" # b\nwrite:**")
def test_any_rule_is_one_line_that_reads_back_the_same(text):
    line = _write_line(rule := Rule(act="exec", pattern=f"a{text}"))
    assert line.isprintable()
    assert _read_line(line) == [rule]


@pytest.mark.parametrize(
    ("subjects", "firm", "offered"),
    [
        (["write:a.py", "read:a.py"], False, ["write:a.py"]),
        (["write:**"], False, ["write:[*][*]"]),
        (["exec:pytest -q", "exec:rm x"], False, ["exec:pytest *", "exec:rm x"]),
        (["exec:pytestx y"], False, ["exec:pytestx y"]),
        (["exec:rm *"], False, []),
        (["net:example.org:443"], False, ["net:example.org:443"]),
        (["tool:pay"], True, []),
    ],
)
def test_the_rule_on_offer_is_narrow(subjects, firm, offered):
    now = datetime.now(UTC)
    fields = {"request_id": "q", "run_id": "r", "kind": "approval", "call": 1, "reason": "", "firm": firm}
    touched = [Subject(act=act, target=target) for act, target in (each.split(":", 1) for each in subjects)]
    request = Request(**fields, opened_at=now, expires_at=now, subjects=touched)
    assert list(map(str, offered_rules(request))) == offered


def test_a_set_value_is_json_unless_the_argument_is_text():
    changed = with_values({"name": "a", "cents": 1}, ["name=007", "cents=5", "note=a=b", "all=true"])
    assert changed == {"name": "007", "cents": 5, "note": "a=b", "all": True}
