"""What lasts between the commands of a run, and what must not. Every server here is the test's own."""

import asyncio
import os
import shutil
import socket

import pytest

from outlast import Agent, InvalidInput
from outlast.cli.agents.agent_file import AgentFile
from outlast.toolkit import Sandbox, shell
from outlast.toolkit._jobs import job, seccomp, session
from outlast.toolkit._shell import run_command, sandbox
from support import MODEL, eventually
from support.sandboxes import Nap, needs_sandbox, start_shell, under

__all__ = ["start_shell"]
pytestmark = needs_sandbox

PYTHON = "/usr/bin/python3 -IS"
SERVE = f"{PYTHON} -c \"import socket, time; s = socket.create_server(('127.0.0.1', 8000)); time.sleep(600)\""
REACH = "(: >/dev/tcp/127.0.0.1/8000) 2>&-"
either = pytest.mark.parametrize("box", [Sandbox(), Sandbox.external()], ids=["bubblewrap", "external"])


async def test_tmp_and_a_server_last_for_their_run_and_no_other_line_sees_them(start_shell, ctx):
    sh, other = start_shell(), start_shell()
    assert await sh(f"echo kept >/tmp/t.log; {SERVE} >/tmp/srv.log 2>&1 &") == (
        "[What it started goes on in the background as job 1.]"
    )
    assert await sh(f"until {REACH}; do sleep 0.02; done; cat /tmp/t.log") == "kept\n"

    probe = f"{REACH} && echo reached; cat /tmp/t.log 2>&-; echo end"
    assert await other(probe) == "end\n"
    assert (await run_command(ctx, probe, Sandbox(), 60)).output == "end\n"
    assert await sh(probe, read_only=True) == "kept\nend\n"

    assert await sh.kill(1) == "Job 1 was stopped as you asked.\nThere is no new output."
    assert await sh(probe) == "kept\nend\n"


@either
async def test_a_background_job_gives_its_output_in_parts_and_its_end_is_told_once(start_shell, box):
    sh = start_shell(box)
    line = "echo one; printf tw; until [ -e $TMPDIR/go ]; do sleep 0.02; done; echo o; exit 3"
    seen = [await sh(line, background=True)]
    assert seen[0].endswith("[It runs in the background as job 1.]")
    while "one" not in "".join(seen):
        seen.append(await sh.output(1, wait=0.05))
    assert "tw" not in "".join(seen)

    seen = [await sh("touch $TMPDIR/go")]
    await eventually(sh.session.jobs[1].ended.done)
    seen += [await sh("true"), await sh("true")]
    assert "".join(seen).count("has ended with exit code 3.]") == 1
    assert await sh.output(1, wait=60) == "Job 1 has ended with exit code 3.\ntwo\n"
    assert await sh.output(7) == "Error: There is no job 7. Jobs: 1."


@either
async def test_a_job_ends_with_all_its_processes_when_killed_or_when_the_sandbox_ends(start_shell, box):
    sh, first, second = start_shell(box), Nap(), Nap()
    assert "job 1" in await sh(f"({first} &); nohup {first} >/dev/null &")
    assert (await sh(f"{second} & exit 2")).startswith("Error: Exit code 2.\n[What it started goes on")
    await eventually(lambda: (first.count(), second.count()) == (2, 1))
    await sh.kill(1)
    await eventually(first.gone)
    assert second.count() == 1
    await sh.session.aclose()
    await eventually(second.gone)


async def test_a_run_has_only_so_many_jobs(start_shell, monkeypatch):
    monkeypatch.setattr(session, "MAX_JOBS", 1)
    sh = start_shell()
    for _ in range(2):
        await sh(Nap(), background=True)
    assert "at most 1 background jobs" in await sh.output(2, wait=60)
    assert "has been running" in await sh.output(1)


async def test_a_call_sets_its_timeout_up_to_the_agents_limit(start_shell, tmp_path):
    assert (await start_shell()(Nap(), timeout=0.1)).startswith("Error: The command was stopped after 0.1 s.")
    sh = start_shell(timeout=0.2)
    assert "stopped after 0.2 s. A call's timeout may be up to 0.2 s" in await sh(Nap(), timeout=900)
    told = await sh(Nap(), background=True, timeout=0.2)
    await eventually(lambda: not sh.session.running())
    assert "stopped after 0.2 s" in told + await sh.output(1)

    keys = {"name": "a", "model": MODEL, "tools": ["shell"], "shell_timeout": "30m"}
    keys["sandbox"] = {"network": ["packages.example.com"], "memory": "1GiB", "processes": 9}
    file = AgentFile.parse(keys, "The file")
    described = str(file.build(tmp_path).toolbox["shell"].spec)
    assert "At most 1800" in described
    assert "packages.example.com" in described
    assert file.sandbox.limit == (2**30, 9)


async def test_an_idle_sandbox_keeps_only_its_files(start_shell, monkeypatch):
    monkeypatch.setattr(session, "_IDLE_SECONDS", -1)
    sh = start_shell(Sandbox(network=["packages.example.com"]))
    await sh("echo kept >/tmp/file")
    held = await sh.session.loopback("", ["packages.example.com"], None)
    await sh.session.rest()
    assert (held.namespaces, sh.session.running()) == ([], [])
    assert await sh("cat /tmp/file") == "kept\n"


@pytest.mark.parametrize("network", [True, "listed"])
async def test_a_read_only_line_has_no_network_leaves_nothing_and_does_not_send(start_shell, ctx, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port, nap = server.getsockname()[1], Nap()
        box = Sandbox(network=network is True or [f"localhost:{port}"])
        sh, reach = start_shell(box), f"(: >/dev/tcp/127.0.0.1/{port}) 2>&- && echo reached"
        assert await sh(f"{reach}; echo old >/tmp/old") == "reached\n"
        # The proxy connects in its own time, and would report a server that had closed by then.
        server.settimeout(60)
        (await asyncio.to_thread(server.accept))[0].close()
        writes = "for f in new /tmp/old /.outlast/cache/new; do (echo x >$f) 2>&- && echo wrote $f; done"
        assert await sh(f"{reach}; {writes}; {nap} & echo a >/tmp/new; cat /tmp/new", read_only=True) == "a\n"
    assert nap.gone()
    assert await sh("cat /tmp/old /tmp/new 2>&-; true") == "old\n"
    assert "leaves no job" in await sh("true", read_only=True, background=True)
    for each, offline in ((box, True), (Sandbox.external(), False)):
        assert (await shell(each).inspect(ctx, {"command": "ls", "read_only": True})).read_only == offline


async def test_a_read_only_line_finds_files_in_tmp_and_follows_no_link_out(start_shell, tmp_path):
    (unseen := tmp_path / "unseen").write_text("unseen")
    sh = start_shell()
    await sh(f"mkdir /tmp/d; echo a >/tmp/d/a.xml; echo b >/tmp/b.xml; ln -s {unseen} /tmp/link")
    line = "find /tmp/d /tmp/b.xml -type f; cat /tmp/link 2>&-; touch /tmp/d/c 2>&- || echo kept"
    assert await sh(line, read_only=True) == "/tmp/d/a.xml\n/tmp/b.xml\nkept\n"


async def test_a_read_only_line_cannot_talk_to_a_job_through_tmp(start_shell):
    sh, bind = start_shell(), "import socket; socket.socket(socket.AF_UNIX).bind('/tmp/d/socket')"
    await sh("mkdir /tmp/d; echo a >/tmp/d/file; mkfifo /tmp/d/pipe $XDG_CACHE_HOME/pipe")
    await sh(f'{PYTHON} -c "{bind}"; {Nap()} &')
    assert await sh("ls /tmp/d/; cat /tmp/d/file; ls /.outlast/cache 2>&-; :", read_only=True) == "file\na\n"
    assert await sh("ls /tmp/d") == "file\npipe\nsocket\n"


async def test_shields_are_worked_out_anew_and_a_jobs_view_is_out_of_reach(start_shell, ctx, put):
    sh = start_shell(ctx=under(ctx.workspace, deny="read:late.txt"))
    await sh(Nap(), background=True)
    put("late.txt")
    assert await sh("cat late.txt /proc/*/cwd/late.txt 2>&-; set -- /proc/[0-9]*; echo $#") == "2\n"


async def test_a_job_is_held_to_the_write_rules_while_it_lives_and_allowed_edits_stay(
    start_shell, ctx, put, monkeypatch
):
    monkeypatch.setattr(job, "_PATROL_SECONDS", 0)
    monkeypatch.setattr(job, "_PATROL_SHARE", 1)
    # As on an older Linux, where a new name is judged only afterwards.
    monkeypatch.setattr(seccomp, "_SECCOMP", -1)
    root = ctx.workspace
    put("README.md")
    put("src/a.py")
    before = (root / "README.md").read_text()
    sh = start_shell(ctx=under(root, "exec:*", "write:src/**"))

    await sh(
        f"until [ -e src/go ]; do sleep 0.02; done; echo x >README.md; touch stray src/done; {Nap()}",
        background=True,
    )
    put("src/go")
    await eventually(lambda: (root / "src/done").exists() and sh.session.jobs[1].notes)

    told = await sh.output(1)
    assert ("Read-only file system" in told, '"stray"' in told, 'allow "write:src/**"' in told) == (True,) * 3
    assert ((root / "README.md").read_text(), (root / "stray").exists(), (root / "src/go").exists()) == (
        before,
        False,
        True,
    )


async def test_links_left_in_tmp_do_not_move_the_next_commands_mounts(start_shell, root, outside):
    if not root.is_relative_to("/tmp"):
        pytest.skip("the workspace is not in /tmp")
    sh, top = start_shell(), root.parts[2]
    (sh.session.tmp / top).symlink_to(outside)
    await sh(f"mv /tmp/{top} /tmp/moved; mv {root.parent} {root.parent}.moved; chmod 0 /tmp")
    assert await sh("touch made; pwd") == f"{root}\n"
    assert (root / "made").exists()
    assert [path.name for path in outside.iterdir()] == ["note.txt"]


async def test_bytecode_never_outlasts_a_call_and_a_check_has_caches_of_its_own(start_shell, ctx, put):
    sh, source = start_shell(), put("it.py", "print(1)")
    run = "/usr/bin/python3 -Sc 'import it'; cat ${XDG_CACHE_HOME:-~/.cache}/planted 2>&-; true"
    assert await sh(f"echo cached >$XDG_CACHE_HOME/planted; {run}") == "1\ncached\n"
    before = source.stat()
    source.write_text("print(2)")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert await sh(run) == "2\ncached\n"
    assert (await run_command(ctx, run, Sandbox(), 60)).output == "2\n"


@pytest.mark.parametrize(
    ("line", "told"),
    [
        (f"{PYTHON} -c \"import time; held = b'x' * 2**27; time.sleep(600)\"", "64.0MiB of memory"),
        ("head -c 100M /dev/zero >/dev/shm/file; sleep 600", "64.0MiB of memory"),
        ("head -c 100M /dev/zero >~/file; sleep 600", "64.0MiB of memory"),
        ("for n in {1..30}; do setsid sleep 600 & done; wait", "20 processes and threads"),
    ],
)
async def test_a_command_that_passes_a_limit_is_stopped_and_told_why(start_shell, line, told):
    text = await start_shell(Sandbox(memory="64MiB", processes=20))(line)
    assert text.startswith("Error: The command was stopped because the sandbox may")
    assert told in text


async def test_jobs_share_the_limits_and_a_check_that_passes_one_fails(start_shell, ctx):
    box = Sandbox(processes=10)
    sh, many = start_shell(box), "for n in {{1..{}}}; do sleep 600 & done"
    await sh(many.format(8))
    await eventually(lambda: sh.session.jobs[1].usage.processes == 8)
    await sh(many.format(4))
    assert "at most 10 processes" in await sh.output(1, wait=60)
    done = await run_command(ctx, f"{many.format(12)}; wait", box, 60)
    assert (done.exit_code, "at most 10 processes" in done.output) == (137, True)


async def test_reserved_address_space_is_not_use_and_the_kernel_prefers_to_kill_a_command(start_shell):
    reserve = f'{PYTHON} -c "import mmap, time; m = mmap.mmap(-1, 2**36, prot=0, flags=2); time.sleep(0.3)"'
    node = "node -e 'new WebAssembly.Memory({initial: 1})'" if shutil.which("node") else "true"
    sh = start_shell(Sandbox(memory="256MiB"))
    assert await sh(f"{reserve} && {node} && cat /proc/self/oom_score_adj") == "1000\n"


@pytest.mark.parametrize(("setting", "remedy"), [("1", "apparmor_parser -r"), ("0", "Install bubblewrap")])
def test_where_apparmor_blocks_bubblewrap_the_message_gives_its_remedy(
    tmp_path, monkeypatch, setting, remedy
):
    (tmp_path / "setting").write_text(f"{setting}\n")
    (tmp_path / "bwrap").write_text(
        "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1"
    )
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setattr(sandbox, "_APPARMOR_SETTING", tmp_path / "setting")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert remedy in Sandbox().shortfall()


def test_two_shells_share_their_companions_which_are_untrusted_if_either_is(root):
    tools = [shell(), shell(Sandbox(network=True)).replace(name="online")]
    toolbox = Agent("a", model=MODEL, workspace=root, tools=tools).toolbox
    assert (toolbox["shell_output"].untrusted, toolbox["shell_kill"].sends) == (True, False)


@pytest.mark.parametrize("data", [{"memory": 4}, {"processes": 0}, {"isolated": True, "memory": "1GiB"}])
def test_limits_that_cannot_work_are_refused(data):
    with pytest.raises(InvalidInput, match=r"memory|processes|limits"):
        Sandbox.parse(data, "The sandbox")
