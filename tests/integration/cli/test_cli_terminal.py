"""Steering, worktrees, and leaving a run and coming back, with real processes and a real terminal."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from outlast.cli.agents.saved_options import PrivateQueue
from support import call, say, turns

ON = ("--model", "openai-chat:gpt-4o")


@pytest.fixture(autouse=True)
def repo(tmp_path, monkeypatch):
    """The current folder. Workers that the test leaves in the background are killed."""
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    monkeypatch.setattr("outlast.cli.actions.run.on_interrupt", lambda *_: None)
    monkeypatch.setattr("outlast.cli.actions.run._filter_temporal_logs", lambda: None)
    yield Path.cwd()
    for worker in workers():
        with suppress(ProcessLookupError):
            os.kill(worker.pid, signal.SIGKILL)


def workers():
    return [worker for queue in PrivateQueue.all() if (worker := queue.detached_worker())]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.usefixtures("shared_server")
def test_typing_steers_a_run_and_never_answers_a_request(model_server, repo, spawn, cli, task_queue):
    writes = (call("write_file", path=name, content=name) for name in "abc")
    model_server.script(call("wait", seconds=9999), *writes, say("Over."))
    session = spawn("run", "Go", *ON, "--tools", "files,wait", "--id", task_queue, cwd=repo, terminal=True)
    session.expect("sleeping")
    session.type("Use tabs\nand do it quickl", end="")
    session.expect("Use tabs")
    cli("wake", task_queue)
    session.expect("First finish your message > and do it quickl")
    session.type("y")
    session.expect("a for all")
    assert not Path("a").exists()
    session.type("a")

    assert session.finish() == 0
    heard = [
        message["content"] for message in model_server.requests[-1].messages if message["role"] == "user"
    ]
    assert all(text in json.dumps(heard) for text in ("Use tabs", "and do it quickly"))
    assert (session.output.count("Approve?"), sorted(map(str, Path().iterdir()))) == (1, ["a", "b", "c"])


@pytest.mark.usefixtures("shared_server")
def test_a_detached_run_in_a_worktree_outlives_its_terminals(
    model_server, repo, spawn, cli, task_queue, monkeypatch
):
    for who in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{who}_NAME", "a")
        monkeypatch.setenv(f"GIT_{who}_EMAIL", "a@example.com")
    Path("AGENTS.md").write_text("Use tabs.")
    subprocess.run("git init && git add . && git commit -m Begin", shell=True, check=True)
    Path("typer.py").write_text("raise SystemExit('A file of the repository was imported.')")
    model_server.script(call("write_file", path="a", content="a"), say("Over."))
    started = cli("run", "Write", *ON, "--id", task_queue, "--worktree", "--detach")
    assert (started.stdout, "not committed" in started.stderr) == (f"{task_queue}\n", True)
    Path("typer.py").unlink()
    (worker,) = workers()
    assert (os.getsid(worker.pid), psutil.Process(worker.pid).terminal()) == (worker.pid, None)
    assert "still alive" in cli("resume", "--detach").stderr
    assert "keeps its workspace" in cli("resume", "--workspace", ".").stderr

    session = spawn("attach", cwd=repo, terminal=True)
    session.expect("Approve?")
    session.process.send_signal(signal.SIGINT)
    assert session.finish() == 130
    assert cli("approve", task_queue).exit_code == 0
    ended = cli("attach")
    assert (ended.exit_code, ended.stdout, Path("a").exists()) == (0, "Over.\n", False)
    assert "Use tabs." in model_server.requests[0].instructions

    model_server.script(call("read_file", path="a"), say("Still there."))
    assert cli("resume", "--last", "Look again").stdout == "Still there.\n"
    assert (model_server.requests[-1].last_text, workers()) == ("a", [])
    for command in re.findall(r"  (git -C .*)", ended.stderr):
        subprocess.run(command.replace(" commit", " commit -m Work"), shell=True, check=True)
    assert Path("a").read_text() == "a"
    assert "is gone. If it has moved, give --workspace" in cli("resume").stderr
    Path("a").write_text("later")
    model_server.script(call("read_file", path="a"), say("Forked."))
    assert cli("fork", task_queue, "Again", "--turn", 1, "--id", f"{task_queue}-2").stdout == "Forked.\n"
    assert model_server.requests[-1].last_text == "a"
    monkeypatch.chdir(repo.parent)
    assert f"The last run anywhere is {task_queue}" in cli("resume").stderr


def test_a_detached_worker_that_fails_or_is_stopped_is_told_of_and_replaced(model_server, cli, repo):
    Path("agent.py").write_text(
        "import os, sys\nfrom outlast import Agent\nfrom outlast.toolkit import ask_user\n"
        "assert 'serve-run' not in sys.argv or os.path.exists('mended'), 'Broken.'\n"
        f"agent = Agent('a', model='{ON[1]}', tools=[ask_user()])"
    )
    model_server.respond = turns(call("ask_user", question="Which?"))
    failed = cli("run", "Ask", "--agent", "agent.py", "--id", "r", "--detach")
    assert (failed.exit_code, "`outlast resume r` continues" in failed.stderr) == (1, True)
    assert "AssertionError: Broken." in failed.stderr
    Path("mended").touch()
    assert json.loads(cli("resume", "--detach", "--json").stdout) == {"run_id": "r"}
    until(lambda: json.loads(cli("inbox", "--json").stdout))

    assert "`outlast resume r` continues" in cli("down").stderr
    attached = cli("attach")
    assert (workers(), attached.exit_code, "told to stop" in attached.stderr) == ([], 1, True)
