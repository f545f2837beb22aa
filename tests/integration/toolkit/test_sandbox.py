"""What a running command can reach, alone and in whole runs. Every server here is the test's own."""

import asyncio
import os
import socket
import subprocess
import sys
import sysconfig
import uuid
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from outlast import Agent, Policy, ToolError
from outlast.toolkit._shell import Sandbox, run_command, shell
from outlast.toolkit._shell.shielding import system_secrets
from outlast.toolkit.ports import temporal_ports
from support import MODEL, call, next_request, say
from support.workspaces import require

BOX, NETWORKED = Sandbox(), Sandbox(network=True)
either = pytest.mark.parametrize("sandbox", [BOX, Sandbox.external()], ids=["bubblewrap", "external"])


@pytest.fixture(autouse=True)
def _working_sandbox():
    require(BOX)


@pytest.fixture
def listen():
    servers = []

    def start():
        servers.append(socket.create_server(("127.0.0.1", 0)))
        return servers[-1].getsockname()[1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def nap():
    """A long sleep that can be told from every other process."""
    return f"sleep 600.{uuid.uuid4().int % 10**12}"


def napping(nap):
    return sum(process.info["cmdline"] == nap.split() for process in psutil.process_iter(["cmdline"]))


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.02)
    return True


async def output(ctx, command, sandbox=BOX):
    return (await run_command(ctx, command, sandbox, 60)).output


def denying(context, *rules, **more):
    return replace(context(deny=rules, **more), denied=Policy(deny=rules).deny)


@either
async def test_a_command_gives_its_code_and_merged_output_and_has_no_input(ctx, root, sandbox):
    done = await run_command(ctx, r"cat; echo a >f; echo b >&2; printf 'c\377'; exit 3", sandbox, 60)
    assert (done.exit_code, done.output, done.timed_out) == (3, "b\nc\ufffd", False)
    assert (root / "f").read_text() == "a\n"


@either
async def test_only_named_variables_reach_a_command(ctx, monkeypatch, sandbox):
    monkeypatch.setenv("ONE", "1")
    monkeypatch.setenv("TWO", "2")
    assert await output(ctx, "echo $ONE$TWO", sandbox.model_copy(update={"env": ("TWO",)})) == "2\n"


async def test_long_output_keeps_its_two_ends(ctx):
    text = await output(ctx, "echo first; yes | head -c 20000000; echo last")
    assert (text[:6], text[-5:]) == ("first\n", "last\n")
    assert "19,000,011 bytes left out" in text


@either
async def test_nothing_outlives_an_exit_a_timeout_or_a_cancel(ctx, nap, sandbox):
    assert await output(ctx, f"{nap} & echo done", sandbox) == "done\n"
    with pytest.raises(ToolError, match=r"stopped after 0\.2 s"):
        await shell(sandbox, timeout=0.2).run(ctx, {"command": f"{nap} & yes"})
    assert await until(lambda: not napping(nap))
    task = asyncio.create_task(output(ctx, f"setsid {nap} & {nap}", sandbox))
    await until(lambda: napping(nap) == 2)
    task.cancel()
    assert await until(lambda: task.cancelled() and not napping(nap))


async def test_a_command_dies_with_its_worker(root, nap):
    program = (
        "import asyncio, pathlib, sys; from outlast.toolkit import ToolContext, commands as c\n"
        "ctx = ToolContext(run_id='run', workspace=pathlib.Path(sys.argv[1]))\n"
        "asyncio.run(c.run_command(ctx, sys.argv[2], c.Sandbox(), 60))"
    )
    with subprocess.Popen([sys.executable, "-c", program, root, nap]) as worker:
        try:
            await until(lambda: napping(nap))
        finally:
            worker.kill()
    assert await until(lambda: not napping(nap))


async def test_denied_reserved_and_outside_files_cannot_be_read(context, root, put, outside):
    names = [".ENV.local", "a/b/id_rsa", ".aws/config", "private/x", "a/y.csv", "data/store.db", "linked"]
    for name in names:
        put(name)
    (root / ".env").symlink_to("linked")
    put("open.txt", "shown\n")
    put("node_modules/certs/ca.pem", "shown\n")
    ctx = denying(context, "read:private/**", "read:**/*.csv", reserved=(root / "data/store.db",))

    text = await output(ctx, f"cat {' '.join(names)} {outside}/note.txt open.txt node_modules/certs/ca.pem")

    assert "hidden" not in text
    assert text.count("shown") == 2


async def test_read_shows_a_folder_read_only_less_what_is_reserved(context, outside):
    (outside / "store.db").write_text("reserved")
    ctx, sandbox = context(reserved=(outside / "store.db",)), Sandbox(read=[outside])
    assert await output(ctx, f"exec 2>&-; cat {outside}/*; touch {outside}/new", sandbox) == "hidden\n"
    assert not (outside / "new").exists()


async def test_a_rule_that_names_a_guarded_path_opens_it(context, root, put):
    put(".env", "shown\n")
    put(".git/config")
    ctx = context(allow=["read:.env", "write:.git/**"])
    assert await output(ctx, "exec 2>&-; echo x >.env; cat .env; touch .git/new") == "shown\n"
    assert (root / ".git/new").exists()


async def test_paths_denied_for_writing_cannot_be_changed_removed_or_moved(context, root, put):
    files = [put(name, "kept") for name in (".git/config", "a/b/tests/t.py", "a/x.lock", "c/d/.env")]
    ctx = denying(context, "write:a/b/tests/**", "write:**/*.lock")
    attempts = (
        "echo x | tee .git/config a/x.lock a/b/tests/{t,new}.py; mv a z; mv a/b a/z; mv c z; rm -r a c .git"
    )

    await output(ctx, f"{attempts}; touch a/b/free")

    assert [file.read_text() for file in files] == ["kept"] * 4
    assert sorted(path.name for path in (root / "a/b").rglob("*")) == ["free", "t.py", "tests"]


async def test_a_command_has_no_capabilities_and_sees_only_its_own_processes(ctx):
    assert (await output(ctx, "grep CapEff /proc/self/status; echo $$")).split() == ["CapEff:", "0" * 16, "2"]


def test_system_files_that_others_may_not_read_count_as_secrets(tmp_path):
    for name, mode in (("shadow", 0o640), ("passwd", 0o644), ("ca.pem", 0o644)):
        (tmp_path / name).touch()
        (tmp_path / name).chmod(mode)
    assert list(system_secrets(str(tmp_path))) == [str(tmp_path / "shadow")]


async def test_a_socket_in_the_workspace_is_hidden(ctx, root, monkeypatch):
    monkeypatch.chdir(root)
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("s")
        assert await output(ctx, "test -S s || echo none") == "none\n"


async def test_a_toolchain_under_home_works_and_the_rest_of_home_is_hidden(
    ctx, root, put, tmp_path, monkeypatch
):
    home = tmp_path / "user"
    (home / ".kit/bin").mkdir(parents=True)
    (home / "notes/bin").mkdir(parents=True)
    for name in (".kit/credentials.toml", "notes/bin/python", "diary"):
        (home / name).write_text("hidden\n")
    (home / ".kit/bin/kit").write_text("#!/bin/sh\necho works")
    (home / ".kit/bin/kit").chmod(0o755)
    put(".venv/pyvenv.cfg", f"home = {home}/notes/bin\n")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/.kit/bin:{os.environ['PATH']}")
    assert await output(ctx, "kit; cat ~/.kit/*.toml ~/diary ~/notes/bin/* 2>&-") == "works\n"


async def test_a_projects_own_venv_runs_pytest_on_read_only_tests_and_ignores_planted_bytecode(
    context, root, put
):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / ".venv"], check=True)
    libraries = Path(sysconfig.get_path("purelib"))
    (next(root.glob(".venv/lib/*/site-packages")) / "more.pth").write_text(str(libraries))
    put(
        "tests/test_it.py",
        "import sys, it\ndef test_it():\n    assert it.VALUE == 2 and '.venv' in sys.prefix\n",
    )
    source = put("it.py", "VALUE = 1")
    subprocess.run(
        [sys.executable, "-Em", "compileall", "--invalidation-mode=unchecked-hash", source], check=True
    )
    source.write_text("VALUE = 2")
    sandbox = Sandbox(read=[libraries], env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert "1 passed" in await output(
        denying(context, "write:tests/**"),
        "python -m pytest -q -p no:langsmith_plugin -p no:hypothesispytest",
        sandbox,
    )


async def test_a_networked_command_reaches_all_but_temporal(ctx, listen):
    require(NETWORKED)
    temporal, other = listen(), listen()
    ctx = replace(ctx, temporal_address=f"127.0.0.1:{temporal}")
    command = f"for p in {temporal} {other}; do (: >/dev/tcp/127.0.0.1/$p) 2>&- && echo $p; done"
    assert await output(ctx, command, NETWORKED) == f"{other}\n"
    socket.create_connection(("127.0.0.1", temporal)).close()


async def test_a_networked_command_cannot_connect_in_ways_that_landlock_misses(ctx, put, listen):
    require(NETWORKED)
    put("multipath.py", "from socket import *\nsocket(AF_INET, SOCK_STREAM, 262)")
    put("fast.py", f"from socket import *\nsocket().sendto(b'x', MSG_FASTOPEN, ('127.0.0.1', {listen()}))")
    text = await output(ctx, "python3 -IS multipath.py; python3 -IS fast.py", NETWORKED)
    assert text.count("not supported") == 2


def test_every_port_of_the_embedded_server_is_blocked(temporal_server):
    info = temporal_server.info()
    assert {int(url.rpartition(":")[2]) for url in (info.address, info.ui_url)} < temporal_ports(None)


def coder(root, **rules):
    return Agent("coder", model=MODEL, tools=[shell()], workspace=root, policy=Policy(**rules))


async def test_an_allowed_command_cannot_read_denied_files_or_reach_the_network(
    serve, model_server, root, put, listen
):
    put(".env")
    put("private/x")
    put("try.sh", f"cat .env private/x; : >/dev/tcp/127.0.0.1/{listen()}")
    model_server.script(call("shell", command="bash try.sh"), say("No luck."))
    runs = await serve(coder(root, allow="exec:*", deny="read:private/**"))

    assert (await (await runs.start("coder", "Go.")).result()).ok

    (result,) = model_server.requests[1].tool_results
    assert "hidden" not in result
    assert "Exit code 1" in result
    assert "Connection refused" in result


async def test_cancelling_a_run_kills_its_command(serve, model_server, root, nap):
    model_server.script(call("shell", command=f"{nap} & {nap}"))
    run = await (await serve(coder(root, allow="exec:*"))).start("coder", "Go.")
    await until(lambda: napping(nap) == 2)

    await run.cancel()

    assert not (await run.result()).ok
    assert await until(lambda: not napping(nap))


async def test_a_remembered_rule_stops_the_asking_and_covers_nothing_more(serve, model_server, root, put):
    put(".venv/bin/pytest", "#!/bin/sh\necho passed").chmod(0o755)
    commands = ["pytest", "pytest -q 2>&1", "pytest > .env", "pytest; rm x", "pytest $(echo x)"]
    model_server.script(*(call("shell", command=command) for command in commands), say("Done."))
    run = await (await serve(coder(root))).start("coder", "Go.")

    await (await next_request(run)).approve(remember=["exec:pytest *"])
    asked = []
    async for request in run.requests():
        asked.append(request.arguments["command"])
        await request.deny()

    assert asked == commands[3:]
    assert [made.status for made in await run.tool_calls()] == ["ok", "ok", "denied", "denied", "denied"]
