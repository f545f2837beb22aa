"""Resume, fork, send, wake and prune, sub-agents, and commands that are killed or drained."""

import asyncio
import json
import signal
from pathlib import Path

import pytest

from outlast import Agent, InvalidInput, NotReady, OutlastPlugin, tool
from outlast.cli.agents.options import AgentOptions
from support import MODEL, call, eventually, kinds, reaches, say, turns

pytestmark = pytest.mark.usefixtures("shared_server")
ON = ("--model", "openai-chat:gpt-4o")
HEAD = f'model = "{ON[1]}"\n'


@pytest.fixture(autouse=True)
def in_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("outlast.cli.actions.run.on_interrupt", lambda *_: None)
    monkeypatch.setattr("outlast.cli.actions.run._filter_temporal_logs", lambda: None)


@pytest.fixture
def name(task_queue):
    return task_queue


def test_a_run_is_resumed_forked_and_pruned_from_any_folder(
    cli, model_server, name, outlast_home, monkeypatch
):
    Path("a.txt").write_text(big := "alpha " * 9000)
    model_server.script(call("read_file", path="a.txt"), say("First."))
    assert cli("run", "Go", *ON, "--id", name, "--instructions", "Be brief.").exit_code == 0
    assert cli("run", "Go", *ON, "--id", name).exit_code == 1
    (kept,) = outlast_home.glob("runs/*.json")
    assert kept.stat().st_mode & 0o077 == 0
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")

    model_server.script(say("Second."))
    resumed = cli("resume", name, "More", "--model", "openai-chat:gpt-4o-mini", "--receipt", "r.json")
    assert (resumed.exit_code, resumed.stdout, "read_file" in resumed.stderr) == (0, "Second.\n", False)
    assert model_server.requests[-1].instructions == "Be brief."
    assert cli("verify", "r.json").exit_code == 0

    model_server.script(call("list_files"), say("Third."))
    forked = cli("fork", name, "Else", "--turn", 1, "--id", f"{name}-2", "--turns", 1, "--json")
    assert (forked.exit_code, json.loads(forked.stdout)["run_id"]) == (6, f"{name}-2")
    assert (f"from {name}, after turn 1" in forked.stderr, "read_file" in forked.stderr) == (True, False)
    listed = json.loads(cli("runs", "--json").stdout)
    assert len({each["task_queue"] for each in listed}) == 2
    assert {each["model"] for each in listed} == {"openai-chat:gpt-4o-mini"}

    assert "`outlast resume" in cli("send", name, "Later").stderr
    model_server.script(say("Fourth."))
    assert cli("resume", name).stdout == "Fourth.\n"
    assert cli("show", name, "--brief").stdout.count("  Done at ") == 3
    assert big[:1000] in json.loads(cli("show", name, "--json").stdout)["tool_calls"][0]["result"]
    for args, why in [
        (("resume", name, "--detach", "--receipt", "r.json"), "Choose one of the two"),
        (("fork", name, "--turn", 9), "4 turns"),
    ]:
        assert why in cli(*args).stderr

    assert (cli("prune").exit_code, cli("prune", "--older-than", "30").exit_code) == (2, 2)
    assert "Removed 0 runs" in cli("prune", "--older-than", "30d").stdout
    assert (f"Would remove {name}" in cli("prune", name, "--dry-run").stdout, kept.exists()) == (True, True)
    assert json.loads(cli("prune", name, "--json").stdout)["removed"] == [name]
    assert (kept.exists(), len(list(outlast_home.glob("runs/*.json")))) == (False, 1)


def test_a_killed_run_is_served_again_and_a_live_one_is_not(cli, spawn, model_server, name, monkeypatch):
    monkeypatch.setattr("outlast.client.connection._ANSWER_SECONDS", 0.1)
    model_server.respond = turns(call("write_file", path="a", content="a"), say("Over."))
    session = spawn("run", "Write", *ON, "--id", name)
    session.expect("Waiting for a decision")
    assert ("still alive" in cli("resume", name).stderr, cli("runs").stderr) == (True, "")
    session.process.kill()
    session.process.wait()

    for args in (["runs"], ["inbox"], ["show", name], ["approve", name]):
        assert f"`outlast resume {name}` continues it" in cli(*args).stderr
    assert "keeps its budget" in cli("resume", name, "--turns", 3).stderr
    assert cli("prune", name).exit_code == 1
    resumed = cli("resume", name)
    assert (resumed.exit_code, resumed.stdout, Path("a").read_text()) == (0, "Over.\n", "a")
    assert "Segments" not in cli("show", name).stdout


def test_a_cancel_ends_a_killed_run_even_when_its_agent_file_is_gone(cli, spawn, model_server, name):
    Path("a.toml").write_text(f'{HEAD}tools = ["files"]')
    model_server.script(call("write_file", path="a", content="a"))
    session = spawn("run", "Write", "--agent", "a.toml", "--id", name)
    session.expect("Waiting for a decision")
    session.process.kill()
    session.process.wait()
    Path("a.toml").unlink()

    assert json.loads(cli("cancel", name, "--json").stdout)["result"]["outcome"]["kind"] == "cancelled"


def test_a_sub_agents_request_is_put_to_the_person_and_show_draws_the_tree(cli, spawn, model_server, name):
    Path("team").mkdir()
    Path("lead.toml").write_text(f'{HEAD}subagents = ["team/scribe.toml"]')
    Path("team/scribe.toml").write_text(
        'description = "Writes."\ntools = ["files"]\nsubagents = ["../lead.toml"]'
    )
    model_server.script(
        call("scribe", task="Note it"), call("write_file", path="a", content="a"), say("Noted."), say("Over.")
    )
    session = spawn("run", "Lead", "--agent", "lead.toml", "--id", name, "--rules", "rules", terminal=True)
    session.expect("Approve?")
    session.type("r")

    assert (session.finish(), Path("a").read_text()) == (0, "a")
    assert ("spawned" in session.output, "joined" in session.output) == (True, True)
    assert "write:a" in Path("rules").read_text()
    branch = next(line for line in cli("show", name).stdout.splitlines() if line.startswith("└─ scribe"))
    assert "done, 2 turns" in branch
    lead = AgentOptions(file=Path("lead.toml").absolute()).build()
    assert [(each.description, each.subagents) for each in lead.subagents] == [("Writes.", ("lead",))]
    assert {str(rule) for rule in lead.policy.deny} == {"write:lead.toml", "write:team/scribe.toml"}


@pytest.mark.parametrize(
    ("other", "why"),
    [('subagents = ["c.toml"]', "no .toml file"), ('name = "a"', "both named"), ("x = 1", "b.toml")],
)
def test_a_mistake_in_a_sub_agents_file_is_named(other, why):
    Path("a.toml").write_text(f'{HEAD}subagents = ["b.toml"]')
    Path("b.toml").write_text(other)
    with pytest.raises(InvalidInput, match=why):
        AgentOptions(file=Path("a.toml")).build()


def test_a_python_files_sub_agents_are_served_once_whether_held_or_named(monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("held-team.py").write_text(
        f"from outlast import Agent\n{HEAD}a, b = Agent('a', model=model), Agent('b', model=model)\n"
        "lead = Agent('lead', model=model, subagents=[a, 'b'])"
    )
    options = AgentOptions(file=Path("held-team.py"))
    OutlastPlugin(*options.build_all())
    assert [each.name for each in options.build().subagents] == ["a", "b"]


async def test_a_standing_workers_runs_are_sent_to_woken_resumed_and_forked(
    cli, serve, model_server, client, name
):
    seen = []

    @tool(read_only=True)
    async def job() -> str:
        seen.append(None)
        if len(seen) < 3:
            raise NotReady(retry_in=86400, reason="Building.")
        return "Built."

    async def command(*args):
        return await asyncio.to_thread(cli, *args)

    model_server.respond = turns(call("job"), say("Done."))
    assert "Give --agent" in (await command("send", name, "Go")).stderr
    first = ("send", name, "Go", "--agent", "a", "--task-queue", name, "--message-id", 1)
    assert "No worker polls" in (await command(*first)).stderr
    runs = await serve(Agent("a", model=MODEL, tools=[job]))
    run = await runs.get(name)
    await reaches(runs, run, "sleep")
    assert (await command(*first)).stderr == ""
    assert "sleeping" in (await command("runs")).stdout
    assert "has not ended" in (await command("resume", name)).stderr
    await command("wake", name, "--by", "ada")
    await reaches(runs, run, "sleep", 2)
    await client.get_workflow_handle(name).terminate()

    shown = " ".join((await command("show", name)).stdout.split())
    for expected in ("sleeping job for 24.0 h", "woken by ada", "Terminated: 1 turn"):
        assert expected in shown
    assert "terminated" in (await command("runs")).stdout
    assert "leave out --model" in (await command("resume", name, *ON)).stderr
    resumed = await command("resume", name, "Again")
    assert (resumed.exit_code, resumed.stdout, await kinds(runs, run, "steer")) == (0, "Done.\n", [])
    fork = await runs.get((await command("fork", name, "More", "--detach")).stdout.strip())
    assert (await fork.result()).ok

    seen.clear()
    other = await runs.start("a", "Go")
    await reaches(runs, other, "sleep")
    await command("send", other.id, "Hurry", "--by", "ada")
    assert [(each.by, each.via) for each in await reaches(runs, other, "steer")] == [("ada", "cli")]
    await other.cancel()


async def test_a_worker_that_gets_sigterm_finishes_and_records_its_tool_in_flight(deployment, model_server):
    Path("slow.py").write_text(
        "import pathlib, time\nfrom outlast import Agent, Policy\n"
        "def pay() -> str:\n"
        "    pathlib.Path('began').touch()\n"
        "    while not pathlib.Path('go').exists(): time.sleep(0.01)\n"
        "    return 'Paid.'\n"
        f"agent = Agent('a', {HEAD.strip()}, tools=[pay], policy=Policy(allow=['tool:pay']))"
    )
    model_server.respond = turns(call("pay"), say("Done."))
    worker = await deployment.worker(Path("slow.py").absolute())
    run = await deployment.runs.start("a", "Pay.")
    await eventually(Path("began").exists)
    worker.process.send_signal(signal.SIGTERM)
    await eventually(lambda: "Draining" in worker.output)
    Path("go").touch()

    assert await asyncio.to_thread(worker.process.wait, 60) == 0
    assert [(each.status, each.result) for each in await run.tool_calls()] == [("ok", "Paid.")]
    await deployment.worker(Path("slow.py").absolute())
    assert ((await run.result()).ok, await kinds(deployment.runs, run, "request")) == (True, [])
    assert len(await kinds(deployment.runs, run, "dispatch")) == 1
