"""Checks and seals from options and agent files, and the endings that they lead to."""

import json
from pathlib import Path

import pytest

from outlast.cli.agents.options import AgentOptions
from outlast.cli.demo import project
from outlast.toolkit import Sandbox
from support import MODEL, call, error, say

HEAD = f'model = "{MODEL}"\n'


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "tests").mkdir()
    (tmp_path / "tests/a.txt").write_text("a")
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(cli, shared_server, monkeypatch, tmp_path):
    """`outlast run` in this process, which keeps its own signal handlers and logging."""
    monkeypatch.setattr("outlast.cli.actions.run.on_interrupt", lambda *_: None)
    monkeypatch.setattr("outlast.cli.actions.run._filter_temporal_logs", lambda: None)
    Path("a.toml").write_text(
        f'{HEAD}tools = ["files"]\n[sandbox]\nisolated = true\n[guards]\ncheck_retries = 1\nrepeat_stop = 2'
    )
    return lambda *args: cli("run", "Do", "--agent", "a.toml", "--id", tmp_path.name, *args)


def test_every_kind_of_check_reaches_the_agent_and_the_options_survive_json(tmp_path):
    (link := tmp_path.with_suffix(".link")).symlink_to(tmp_path)
    Path("a.toml").write_text(
        f'{HEAD}tools = ["todo"]\n[sandbox]\nenv = ["CI"]\n[guards]\nmonotony = true\n'
        '[[checks]]\ncommand = "make"\ntimeout = "2m"\nseal = "Makefile"\n'
        '[[checks]]\nfiles_exist = ["a", "b"]\n'
        '[[checks]]\nfile_contains = "a"\npattern = "^x$"\n'
        '[[checks]]\nreview = "Plain."\nfiles = "a"\nseal = ["docs/"]\n'
    )
    seals = [f"{link}/tests", "**/conftest.py"]
    options = AgentOptions(file=tmp_path / "a.toml", checks=["true"], seals=seals)
    agent = AgentOptions.model_validate_json(options.model_dump_json()).build()
    make, exist, contains, review, added = agent.all_checks
    assert (make.seconds, exist.paths, review.files) == (120, ["a", "b"], ["a"])
    assert contains.pattern.search("w\nx\ny")
    assert make.sandbox == added.sandbox == Sandbox(env=["CI"])
    assert agent.seals == ("Makefile", "docs/**", "tests", "**/conftest.py")
    assert (list(agent.toolbox), agent.guards.monotony) == (["todo", "read_result", "withdraw_call"], True)


@pytest.mark.parametrize(
    ("text", "args", "expected"),
    [
        ("", ("--seal", "tests"), "there is no check"),
        ("", ("--check", " "), "needs a command"),
        ("", ("--check", "true", "--seal", "/elsewhere"), "not inside the workspace"),
        ("", ("--check", "true", "--seal", "../up"), "inside the workspace"),
        ("", ("--receipt", "gone/r.json"), "a folder that you can write to"),
        ("", ("--receipt", "tests"), "not a plain file"),
        ("[checks]\ncommand = 'x'", (), "two brackets"),
        ("[[checks]]\nseal = 'x'", (), "exactly one of"),
        ("[[checks]]\ncommand = 'x'\nreview = 'y'", (), "exactly one of"),
        ("[[checks]]\ncomand = 'x'", (), 'Did you mean "command"'),
        ("[[checks]]\ncommand = 'x'\ntext = 'y'", (), '"text" does not go with command'),
        ("[[checks]]\nfile_contains = 'x'", (), "either text or pattern"),
        ("[[checks]]\nfile_contains = 'x'\npattern = '('", (), "not a regular expression"),
        ("[[checks]]\nfiles_exist = []", (), "at least one path"),
        ("[guards]\nrepeat_stp = 4", (), 'Did you mean "repeat_stop"'),
    ],
)
def test_a_mistake_is_one_line(text, args, expected, cli):
    Path("a.toml").write_text(HEAD + text)
    ran = cli("run", "Do", "--agent", "a.toml", *args)
    assert (ran.exit_code, ran.stderr.count("\n")) == (1, 1)
    assert expected in ran.stderr


def test_a_check_with_no_sandbox_is_refused_before_any_model_call(cli, model_server):
    ran = cli("run", "Do", "--model", MODEL, "--check", "true", env={"PATH": ""})
    assert (ran.exit_code, model_server.requests) == (1, [])
    assert "bwrap is not on PATH" in ran.stderr


@pytest.mark.parametrize(
    ("replies", "args", "code", "expected"),
    [
        (
            [call("read_file", path="gone"), say("Fine")],
            (),
            0,
            "Not checked: nothing has confirmed the work.\nEnded on a failed call",
        ),
        (
            [say("Done"), call("write_file", path="made", content=""), say("Now")],
            ("--check", "test -f made", "--seal", "tests", "--allow", "write:made"),
            0,
            "Verified: every check passed",
        ),
        ([say("Done")] * 2, ("--check", "true", "--check", "false"), 3, "1 of 2 failed, sent back"),
        ([say("Done")], ("--check", "touch tests/b", "--seal", "tests"), 4, "a seal was breached"),
        ([call("read_file", path="a.toml"), say("So far")], ("--turns", 1), 6, "Budget exhausted"),
        ([call("read_file", path="a.toml")] * 2, (), 7, "Stuck"),
        ([error(401, "who?")], (), 9, "Failed"),
    ],
)
def test_each_ending_has_its_code_and_a_receipt_that_verifies(
    replies, args, code, expected, run, cli, model_server, tmp_path
):
    model_server.script(*replies)
    ran = run(*args, "--receipt", "r.json")
    assert ran.exit_code == code, ran.stderr
    assert expected in ran.stderr
    assert expected in cli("show", tmp_path.name).stdout
    assert Path("r.json").read_text() == cli("receipt", tmp_path.name).stdout
    assert cli("verify", "r.json").exit_code == 0


def test_a_link_left_in_the_receipts_place_is_not_followed(run, model_server):
    model_server.script(say("Done"))
    assert run("--check", "ln -s tests/a.txt r.json", "--receipt", "r.json").exit_code == 0
    assert (Path("tests/a.txt").read_text(), json.loads(Path("r.json").read_text())["ok"]) == ("a", True)


@pytest.mark.parametrize(
    ("scripted", "attended", "sandboxes"),
    [(True, False, [True]), (False, True, [True]), (False, False, [])],
)
def test_the_demo_runs_unconfined_only_code_that_is_ours_or_approved(
    scripted, attended, sandboxes, monkeypatch
):
    monkeypatch.setenv("PATH", "")
    checks = project.checks(project.choose_checking(scripted=scripted, attended=attended))
    assert [check.sandbox.isolated for check in checks] == sandboxes
