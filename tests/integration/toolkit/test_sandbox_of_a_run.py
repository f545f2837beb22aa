"""How a worker keeps a run's sandbox, ends it, and shows what happens in it."""

import asyncio
import contextlib
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from outlast import Agent, Policy
from outlast.activities.runtime import sandboxes, streaming
from outlast.activities.runtime.sandboxes import Sandboxes, SandboxOwner
from outlast.base.redaction import Redactor
from outlast.checks import Command
from outlast.core.context.sandbox import SandboxState
from outlast.toolkit import Sandbox, ask_user, shell
from support import MODEL, call, eventually, next_request, reaches, say, turns
from support.sandboxes import Nap, Shell, needs_sandbox

pytestmark = needs_sandbox
SECRET = "hunter2-0123456789"


@pytest.fixture(autouse=True)
def _quick_sweeps(monkeypatch):
    monkeypatch.setattr(sandboxes, "_SWEEP_SECONDS", 0.05)


def coder(root, box=None, name="coder", policy=None, **more):
    policy = policy or Policy(allow=["exec:*", "tool:*"])
    return Agent(name, model=MODEL, tools=[shell(box), ask_user()], workspace=root, policy=policy, **more)


def sh(command, **more):
    return call("shell", command=command, **more)


async def results(run):
    return [made.result for made in await run.tool_calls()]


def tmp_folders(home):
    return list(home.glob("sandboxes/*/workers/*/*/tmp"))


async def test_output_reaches_watchers_redacted_and_the_sandbox_ends_with_the_run(
    serve, model_server, root, put, monkeypatch, outlast_home
):
    monkeypatch.setenv("SOME_TOKEN", SECRET)
    nap, box = Nap(), Sandbox(env=["SOME_TOKEN"], network=["packages.example.com"])
    put("slow.sh", "echo token $SOME_TOKEN; until [ -e go ]; do sleep 0.02; done; cat /tmp/t.log")
    model_server.script(sh(f"echo kept >/tmp/t.log; {nap} &"), sh("bash slow.sh"), say("Done."))
    agent = coder(root, box, policy=Policy(allow="exec:*", unattended=True))
    run, shown = await (await serve(agent)).start("coder", "Go."), []

    async for event in run.events():
        if event.kind == "output":
            shown.append((event.call, event.tool, event.text))
            await eventually(nap.count)
            put("go")

    assert shown[0] == (2, "shell", "token [hidden]\n")
    assert (await results(run))[1] == "token [hidden]\nkept\n"
    assert (await run.result()).ok
    await eventually(lambda: nap.gone() and not tmp_folders(outlast_home))


async def test_a_secret_that_arrives_in_pieces_is_hidden_and_live_output_is_bounded(monkeypatch):
    monkeypatch.setattr(streaming, "_MAX_LIVE_OUTPUT", 40)
    taken = []
    writer = SimpleNamespace(add=lambda live: taken.append(live.take().text))
    live = streaming.LiveOutput(writer, "run", 1, Redactor([SECRET]))
    for piece in (f"a\n{SECRET[:9]}", f"{SECRET[9:]}\n", f"{'.' * 9}{SECRET}\n", "more\n"):
        live.write(piece)
    await asyncio.sleep(0)
    assert taken == ["a\n", "[hidden]\n", "[… the rest comes with the result …]\n"]


async def test_a_sub_agent_has_its_own_tmp_and_no_job_runs_beside_its_check(serve, model_server, root):
    nap = Nap()

    def no_job():
        return nap.gone()

    helper = coder(None, name="helper", checks=[no_job, Command("test ! -e /tmp/own")])
    agent = coder(root, subagents=[helper])
    delegate = next(name for name in agent.toolbox if "helper" in name)
    parent = [sh(f"touch /tmp/parents; {nap} &"), call(delegate, task="Help.")]
    child = [sh(f"ls /tmp/parents; touch /tmp/own; {nap} &"), say("Helped.")]
    model_server.script(*parent, *child, sh("ls /tmp/parents /tmp/own"), say("Done."))

    run = await (await serve(agent)).start("coder", "Go.")

    assert (await run.result()).ok
    assert "'/tmp/parents': No such file" in model_server.requests[3].tool_results[0]
    _, answer, listing = await results(run)
    assert answer == "Helped."
    assert "'/tmp/own': No such file or directory\n/tmp/parents" in listing
    assert "was stopped so that a sub-agent's checks could run" in listing


async def test_after_a_restart_the_model_is_told_once_what_is_gone_and_a_terminated_run_loses_its_jobs(
    serve, model_server, root, client, outlast_home, patient_deciders
):
    nap, ask = Nap(), call("ask_user", question="Go on?")
    model_server.respond = turns(sh(f"touch /tmp/a; {nap} &"), ask, sh("echo 1"), sh(f"{nap} &"), ask)
    run = await (await serve(coder(root))).start("coder", "Go.")
    await next_request(run)
    await eventually(nap.count)
    await serve.stop()
    assert nap.gone()
    assert not tmp_folders(outlast_home)

    run = await (await serve(coder(root))).get(run.id)
    await (await next_request(run)).answer("Yes.")
    await eventually(lambda: len(model_server.requests) >= 5 and nap.count())
    told, after = (await results(run))[2:4]
    assert told.endswith(f"These are gone: the files that were in /tmp; job 1 (touch /tmp/a; {nap} &).]")
    assert after == "[What it started goes on in the background as job 2.]"

    await client.get_workflow_handle(run.id).terminate()
    await eventually(lambda: nap.gone() and not tmp_folders(outlast_home), 90)
    await eventually(lambda: not list(outlast_home.glob("commands/*/*")), 90)


async def test_a_job_is_stopped_when_the_policy_narrows_or_it_could_send_what_the_run_has_read(
    serve, model_server, root
):
    look = call("shell_output", job=1)
    model_server.script(sh(f"{Nap()} &"), look, say("Done."))
    runs = await serve(coder(root), coder(root, Sandbox.external(), "open"))
    run = await runs.start("open", "Go.")
    await run.result()
    assert "the policy has become stricter" in (await results(run))[1]

    model_server.script(sh(f"{Nap()} &"), look, call("ask_user", question="Go on?"), look, say("Done."))
    run = await runs.send("coder", "Go.", id=f"{run.id}-chat")
    request = await next_request(run)
    await runs.send("coder", "Careful.", id=run.id, policy=Policy(deny="write:src/**"))
    await reaches(runs, run, "steer")
    await request.answer("Yes.")
    await run.result()
    _, before, _, after = await results(run)
    assert "has been running" in before
    assert "the policy has become stricter" in after


class Records:
    """A store that has only what a sweep asks of it."""

    def __init__(self, *run_ids):
        self.runs = {each: SimpleNamespace(state="working", segment=1) for each in run_ids}

    def __repr__(self):
        return "records"

    async def infos(self, run_ids):
        return {each: self.runs[each] for each in run_ids if each in self.runs}


@pytest.fixture
async def workers(ctx, outlast_home, client):
    async with contextlib.AsyncExitStack() as stack:

        async def start(store):
            await stack.enter_async_context((held := Sandboxes(store, outlast_home)).running(client))

            async def use(run_id, expected=SandboxState()):  # noqa: B008
                owner = SandboxOwner(run_id, 1, "key", lambda: run_id, expected)
                return Shell(ctx, await held.open(owner), shell())

            return use

        yield start


async def test_another_worker_of_the_machine_takes_over_tmp_and_stops_the_jobs(workers):
    store, nap = Records("run"), Nap()
    first, second = await workers(store), await workers(store)
    here = await first("run")
    await here(f"echo kept >/tmp/a; {nap} &")

    there = await second("run", here.session.state())

    assert nap.gone()
    assert await there("cat /tmp/a") == (
        "kept\n[The sandbox has been restarted since your last command. "
        f"These are gone: job 1 (echo kept >/tmp/a; {nap} &).]"
    )
    assert await (await first("run", there.session.state()))("cat /tmp/a") == "kept\n"


async def test_a_run_that_ends_elsewhere_keeps_only_its_cache_and_an_erased_one_nothing(workers):
    store, nap = Records("ends", "erased", "lives"), Nap()
    use = await workers(store)
    ends, erased, lives = [await use(run_id) for run_id in store.runs]
    for each in (ends, erased, lives):
        await each(f"mkdir -p /tmp/a/b; chmod 0 /tmp/a; {nap} &")

    store.runs["ends"].state = "ended"
    del store.runs["erased"]

    await eventually(lambda: nap.count() == 1 and not erased.session.cache.exists())
    await eventually(lambda: not ends.session.folder.exists() and not erased.session.folder.exists())
    assert (ends.session.cache.exists(), lives.session.tmp.exists()) == (True, True)

    os.utime(ends.session.cache.parent / "runs", (0, 0))
    await workers(store)
    await eventually(lambda: not ends.session.cache.exists())
    assert lives.session.tmp.exists()


async def test_a_killed_workers_jobs_die_with_it_and_the_next_worker_removes_its_files(
    workers, root, outlast_home
):
    program = """
import asyncio, pathlib, sys
from outlast.base.text import digest
from outlast.core.context.sandbox import SandboxState
from outlast.toolkit import Sandbox, ToolContext, shell
from outlast.toolkit._jobs import folders, session
root, home = map(pathlib.Path, sys.argv[1:3])
own = folders.Folders(home / "sandboxes" / digest("records")[:16])
held = session.Session(own.claim("run", "key"), own.cache("run", "key"), SandboxState())
async def main():
    ctx = ToolContext(run_id="run", workspace=root, sandbox=lambda: asyncio.sleep(0, held))
    for box in (Sandbox(), Sandbox.external()):
        await shell(box)(ctx, sys.argv[3] + " &")
    await asyncio.sleep(600)
asyncio.run(main())
"""
    with subprocess.Popen([sys.executable, "-c", program, root, outlast_home, nap := Nap()]) as worker:
        try:
            await eventually(lambda: nap.count() == 2, 90)
        finally:
            worker.kill()
    await eventually(nap.gone)
    assert tmp_folders(outlast_home)
    await workers(Records("run"))
    await eventually(lambda: not tmp_folders(outlast_home))


def test_runs_share_a_cache_only_when_nothing_tells_them_apart():
    def owner(run_id="a", workspace="/a", agent="coder", context=None, **more):
        first = SimpleNamespace(agent=agent, context=context, execution="1")
        state = {"labels": {}, "limits": [], "lineage": None, "sandbox": None, "first": first, **more}
        state |= {"prepared": SimpleNamespace(workspace=workspace), "run_id": run_id}
        return SandboxOwner.of(
            SimpleNamespace(**state, segment=SimpleNamespace(started=SimpleNamespace(segment=1)))
        )

    assert owner().sharing() == owner("fork").sharing()
    assert owner().key != owner("fork").key
    others = [owner(workspace="/b"), owner(agent="other"), owner(labels={"tenant": "b"}), owner(context=1)]
    assert len({each.sharing() for each in [owner(), *others, owner(limits=[Policy(deny="read:a")])]}) == 6
