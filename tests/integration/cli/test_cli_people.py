"""Directing a run at its prompt and from another terminal, on a real server."""

import asyncio
import json
import shlex
import sys

import pytest

from outlast import Runs, Store
from support import WorkerProcess, call, eventually, outlast, say

pytestmark = pytest.mark.usefixtures("shared_server")
MODEL = ("--model", "openai-chat:gpt-4o")
FORGERY = "x\nFORGED\r\x1b[2K\x9b1A\u202e\u2028[bold]y[/bold]"


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


def assert_not_forged(output):
    lines = output.replace("\r\n", "\n").split("\n")
    assert all(line.isprintable() for line in lines)
    assert not any(line.startswith("FORGED") for line in lines)
    assert r"\u001b[2K\u009b1A\u202e\u2028[bold]y[/bold]" in output


def test_the_prompt_takes_plans_answers_edits_and_rules(model_server, work, spawn, monkeypatch):
    swap = "import sys, pathlib; f = pathlib.Path(sys.argv[1]); "
    swap += "f.write_text(f.read_text().replace('old', 'new'))"
    monkeypatch.setenv("VISUAL", shlex.join([sys.executable, "-c", swap]))
    model_server.script(
        call("propose_plan", plan=FORGERY),
        call("propose_plan", plan="Write"),
        call("ask_user", question=FORGERY),
        call("write_file", path="a", content=f"old {FORGERY}"),
        call("write_file", path="c", content="1"),
        call("write_file", path="c", content="2"),
        call("write_file", path="rules", content="exec:*"),
        call("ask_user", question="More?"),
    )
    session = spawn("run", "Go", *MODEL, "--plan-first", "--rules", "rules", cwd=work, terminal=True)

    def reply(*pairs):
        for expected, line in pairs:
            session.expect(expected)
            session.expect(" > ")
            session.type(line)

    reply(("Approve the plan?", "revise shorter"), ("Approve the plan?", "y"), ("Your answer", "n, blue"))
    (work / "rules").write_bytes(b"# mine\r\nexec:ls")
    reply(
        ("Approve?", "e {"),
        ("not valid JSON", "e path=.env"),
        ("Approve as edited?", "y"),
        ("edited call is denied", "u"),
        ("Approve?", "e"),
        ('content: "new x', "y"),
        ("│ write:c", "r nonsense"),
        ("is not written", "r write:other"),
        ("must allow the request", "r"),
    )
    session.expect("Your answer")
    session.process.terminate()
    assert session.finish() == 8
    assert_not_forged(session.output)
    told = [request.last_text for request in model_server.requests]
    assert "shorter" in told[1]
    assert told[3] == "n, blue"
    assert 'the rule "write:rules" denies' in told[7]
    assert ((work / "a").read_text()[:5], (work / "c").read_text()) == ("new x", "2")
    assert (work / "rules").read_bytes() == b"# mine\r\nexec:ls\r\nwrite:c\r\n"


def test_an_unattended_run_does_what_its_rules_allow_and_no_more(model_server, work):
    (work / "rules").write_text("write:kept\n")
    names = ("kept", "given", "given-not", "other")
    model_server.script(*(call("write_file", path=name, content="") for name in names), say("Over."))
    options = (
        "--rules",
        "rules",
        "--allow",
        "write:given*",
        "--deny",
        "write:*-not",
        "--tools",
        "files,fetch",
    )
    assert outlast("run", "Go", *MODEL, "--unattended", *options, cwd=work).returncode == 0
    assert sorted(file.name for file in work.iterdir()) == ["given", "kept", "rules"]
    assert "unattended" in model_server.requests[-1].last_text
    offered = {tool["function"]["name"] for tool in model_server.requests[0].body["tools"]}
    assert offered & {"fetch", "shell", "ask_user", "read_file"} == {"fetch", "read_file"}


async def test_an_agent_files_run_is_directed_from_elsewhere(model_server, client, task_queue, work, cli):
    (file := work.parent / "writer.toml").write_text(
        f'model = "{MODEL[1]}"\nworkspace = "work"\nplan_first = true\ntools = ["files", "ask_user"]\n'
        '[policy]\nask = ["write:*.txt"]'
    )
    (work / "a.txt").write_text("before\n")
    model_server.script(
        call("read_file", path="a.txt"),
        call("propose_plan", plan=FORGERY),
        call("propose_plan", plan="Write"),
        call("ask_user", question=FORGERY),
        call("write_file", path="a.txt", content=FORGERY),
        call("write_file", path="b.txt", content="b"),
        say("Over."),
    )
    WorkerProcess(file, task_queue)
    runs = Runs(client, store=Store(), task_queue=task_queue)
    run = await runs.start("writer", "Go")
    requests = run.requests()

    async def command(*args, code=0):
        ran = await asyncio.to_thread(cli, *args)
        assert ran.exit_code == code, ran.stderr
        return ran.stdout + ran.stderr

    async def next_in_inbox(*expected):
        request = await anext(requests)
        assert_not_forged(inbox := await command("inbox"))
        assert [text for text in expected if text not in inbox] == []
        return request.id

    async def paused():
        return (await run.info()).state == "paused"

    await command("revise", await next_in_inbox("  Plan\n", "outlast revise", "7.0 days left"), "shorter")
    await command("approve", (await anext(requests)).id)
    question = await next_in_inbox("  Question\n", "outlast answer")
    assert "takes answer" in await command("approve", question, code=1)
    await command("pause", run.id)
    await command("steer", run.id, "Mind the tabs")
    await command("answer", question, "blue")
    await eventually(paused)
    assert len(model_server.requests) == 4
    await command("unpause", run.id)

    write = await next_in_inbox("  Rule\n  │ write:*.txt", "│ -before", "has read private data")
    for bad in (("--set", "path=../out"), ("--arguments", '{"path": 1}'), ("--remember", "exec:ls")):
        assert "still open" in await command("approve", write, *bad, code=1)
    await command("approve", write, "--set", "content=5", "--remember", "write:*.txt")
    assert list(map(str, (await run.result()).remembered)) == ["write:*.txt"]
    assert [(work / name).read_text() for name in ("a.txt", "b.txt")] == ["5", "b"]
    heard = json.dumps(model_server.requests[-1].messages)
    assert all(text in heard for text in ("shorter", "blue", "Mind the tabs"))
    assert "ended" in await command("steer", run.id, "Late", code=1)
