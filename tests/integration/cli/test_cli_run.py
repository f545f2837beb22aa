"""`outlast run`, as a real process."""

import json
import os
import signal

import pytest

from support import call, calls, error, outlast, say

pytestmark = pytest.mark.usefixtures("shared_server")
MODEL = ("--model", "openai-chat:gpt-4o")
LOCAL_MODEL = os.environ.get("OUTLAST_LOCAL_MODEL")


def test_the_text_goes_to_stdout_and_calls_retries_and_spend_to_stderr(model_server, tmp_path, cli):
    (tmp_path / "a.txt").write_text("alpha")
    model_server.script(error(503, "busy"), call("read_file", path="a.txt"), say("[red]It is\x1b[2J alpha"))
    options = ("--id", tmp_path.name, "--label", "team=a=b", "--instructions", "Be brief.")
    env = {"OUTLAST_MODEL": MODEL[1]}
    ran = outlast("run", "-", *options, env=env, cwd=tmp_path, input="\ufeffRead\r\nit")
    assert (ran.returncode, ran.stdout) == (0, "[red]It is\\u001b[2J alpha\n")
    for expected in ("retry", "busy", 'read_file  {"path": "a.txt"}', "so far", "Done: 2 turns", "$0.00"):
        assert expected in ran.stderr
    assert ran.stderr.count("busy") == 1
    assert (model_server.requests[0].instructions, model_server.requests[0].task) == ("Be brief.", "Read\nit")
    assert [run["run_id"] for run in json.loads(cli("runs", "--json", "--label", "team=a=b").stdout)] == [
        tmp_path.name
    ]


def test_requests_are_decided_at_the_terminal_or_from_another(model_server, tmp_path, spawn, cli):
    model_server.script(calls(*(call("write_file", path=name, content=name) for name in "abc")), say("Over."))
    session = spawn("run", "Write", *MODEL, "--id", tmp_path.name, "--by", "ada", terminal=True)
    session.type("y")  # Typed before any request is shown, so it answers none.
    session.expect("Approve?")
    assert "has 3 open requests" in cli("approve", tmp_path.name).stderr
    for line in ("", "yes but not yet"):
        session.type(line)
        session.expect("Approve?")
    session.type("n wrong name")
    session.expect("Approve?")
    session.type("y")
    session.expect("Approve?")
    assert cli("approve", tmp_path.name, "--by", "bob").exit_code == 0
    assert session.finish() == 0
    made = json.loads(cli("show", tmp_path.name, "--json").stdout)["tool_calls"]
    decided = [(each["decision"], each["by"], each["reason"]) for each in made]
    assert decided == [("deny", "ada", "wrong name"), ("approve", "ada", None), ("approve", "bob", None)]
    assert [(tmp_path / each["arguments"]["path"]).exists() for each in made] == [False, True, True]


def test_two_runs_at_once_keep_to_their_own_folders(model_server, tmp_path, spawn, cli):
    model_server.respond = lambda request: (
        say("Over.") if request.turn else call("write_file", path="mine", content=request.last_text)
    )
    sessions = {}
    for name in ("left", "right"):
        (tmp_path / name).mkdir()
        sessions[name] = spawn("run", name, *MODEL, cwd=tmp_path / name)
    for session in sessions.values():
        session.expect("outlast approve req_")
    assert len({run["task_queue"] for run in json.loads(cli("runs", "--json").stdout)}) == 2
    for request in json.loads(cli("inbox", "--json").stdout):
        assert cli("approve", request["request_id"]).exit_code == 0
    for name, session in sessions.items():
        assert session.finish() == 0
        assert (tmp_path / name / "mine").read_text() == name


def test_ctrl_c_cancels_the_run_and_prints_its_outcome(model_server, spawn):
    model_server.script(say("Thinking aloud", hang=True))
    session = spawn("run", "Think", *MODEL, "--json")
    session.expect("Thinking aloud")
    session.process.send_signal(signal.SIGINT)
    assert session.finish() == 8
    result = json.loads(session.output[session.output.index("{\n") :])
    assert (result["outcome"]["kind"], result["outcome"]["last_text"]) == ("cancelled", "Thinking aloud")
    assert "Cancelled: 0 turns" in session.output


def test_a_second_ctrl_c_leaves_a_tool_that_will_not_stop(model_server, tmp_path, spawn):
    (tmp_path / "slow.py").write_text(
        "import time\nfrom outlast import Agent, tool\n"
        "@tool(read_only=True)\ndef nap() -> str:\n    'Nap.'\n    print('asleep', flush=True)\n"
        "    time.sleep(100)\n"
        "agents = [Agent(name, model='openai-chat:gpt-4o', tools=[nap]) for name in 'ab']\n"
    )
    model_server.script(call("nap"))
    session = spawn("run", "Nap", "--agent", "slow.py:b")
    session.expect("asleep")
    session.process.send_signal(signal.SIGINT)
    session.expect("Cancelling")
    session.process.send_signal(signal.SIGINT)
    assert session.finish() in (8, 130)


@pytest.mark.skipif(not LOCAL_MODEL, reason="OUTLAST_LOCAL_MODEL is not set")
@pytest.mark.timeout(400)
@pytest.mark.parametrize("provider", ["openai-chat", "anthropic"])
def test_a_real_model_completes_a_run_with_a_tool_call(provider, tmp_path, cli):
    (tmp_path / "weather.py").write_text(
        "from outlast import Agent, tool\n"
        "@tool(read_only=True)\ndef get_weather(city: str) -> str:\n"
        "    'Get the weather in a city.'\n    return f'It is sunny in {city}.'\n"
        f"agent = Agent('weather', model='{provider}:smollm', tools=[get_weather])\n"
    )
    address = LOCAL_MODEL.rstrip("/").removesuffix("/v1")
    env = {"OPENAI_BASE_URL": f"{address}/v1", "ANTHROPIC_BASE_URL": address}
    options = ("--agent", "weather.py", "--max-output-tokens", 64, "--turns", 4, "--json")
    wanted = json.dumps({"name": "get_weather", "arguments": {"city": "Paris"}})
    task = f"Repeat this exactly:\n<tool_call>\n{wanted}\n</tool_call>"

    def completes():
        ran = outlast("run", task, *options, env=env, cwd=tmp_path)
        assert ran.returncode in (0, 6, 7), ran.stderr
        print(ran.stderr)
        made = json.loads(cli("show", json.loads(ran.stdout)["run_id"], "--json").stdout)["tool_calls"]
        return ran.returncode == 0 and any(each["result"] == "It is sunny in Paris." for each in made)

    # A tiny model samples its replies, and sometimes rambles or loops instead.
    assert any(completes() for _ in range(10))
