"""A run whose workspace a function makes outlives its disk and its machine."""

import asyncio
import contextlib
import shutil
import uuid
from datetime import timedelta
from pathlib import Path

import pytest
from temporalio.api.workflowservice.v1 import ResetStickyTaskQueueRequest
from temporalio.client import Client
from temporalio.worker import Replayer, Worker

from outlast import Agent, InvalidInput, OutlastPlugin, Policy, Runs, Store, ToolContext, tool
from outlast.activities.runtime.hosts import beating
from outlast.workflows import AgentRun
from support import MODEL, call, clones, eventually, histories, kinds, next_request, reaches, turns
from support.clones import clone_on
from support.folders import DONE, gate, put, puts, texts, write, writer

STORY = (puts(edited="2", deleted=None, added="2", log="ignored"), call("gate"), puts(last="3"), DONE)
RIGHT = {".gitignore": "log", "kept": "1", "edited": "2", "added": "2", "last": "3"}
pytestmark = pytest.mark.usefixtures("patient_deciders")
on_postgres = pytest.mark.parametrize("database", ["postgres"])


@pytest.fixture(autouse=True)
def short_timeout(monkeypatch):
    monkeypatch.setenv("OUTLAST_HOST_TIMEOUT", "1")


@on_postgres
async def test_another_worker_finishes_the_run_of_one_that_is_killed_and_loses_its_disk(
    deployment, serve, client, model_server, tmp_path, monkeypatch
):
    model_server.respond = turns(*STORY)
    east, west, file = tmp_path / "east", tmp_path / "west", Path(clones.__file__)
    first = await deployment.worker(file, OUTLAST_HOST="east", DISK=east, PYTHONPATH=file.parents[1])
    run = await deployment.runs.start("writer", "Go.")
    request = await next_request(run)

    first.kill()
    shutil.rmtree(east)
    # This only saves the seconds for which Temporal would wait for the dead worker.
    await client.workflow_service.reset_sticky_task_queue(
        ResetStickyTaskQueueRequest(namespace=client.namespace, execution={"workflow_id": run.id})
    )
    monkeypatch.setenv("OUTLAST_HOST", "west")
    await serve(writer(clone_on(west)))
    await request.approve()

    assert (await run.result()).ok
    assert (texts(west / run.id), east.exists()) == (RIGHT, False)
    assert (
        "any commits, branches and staged changes that you made are gone"
        in model_server.requests[-1].raw.decode()
    )
    assert [each.path for each in (await run.diff()).files] == ["added", "deleted", "edited", "last"]
    await Replayer(workflows=[AgentRun]).replay_workflow(*await histories(client, run.id))
    monkeypatch.setenv("OUTLAST_HOST", "east")
    with pytest.raises(InvalidInput, match='on "west", and this machine is "east"'):
        await run.undo()


@pytest.fixture
def machine(temporal_server, task_queue, store_url, tmp_path, monkeypatch):
    """A worker in this process, whose agent hands all its work to a sub-agent."""

    @contextlib.asynccontextmanager
    async def start(name):
        monkeypatch.setenv("OUTLAST_HOST", name)
        helper = Agent("helper", model=MODEL, tools=[put, gate])
        lead = Agent(
            "lead",
            model=MODEL,
            subagents=[helper],
            workspace=clone_on(tmp_path / name),
            policy=Policy(allow=["tool:put"]),
        )
        plugin, brief = OutlastPlugin(lead, store=store_url), timedelta(milliseconds=100)
        client = await Client.connect(temporal_server.address)
        with contextlib.closing(plugin.store):
            async with Worker(
                client,
                task_queue=task_queue,
                plugins=[plugin],
                graceful_shutdown_timeout=brief,
                max_cached_workflows=0,
            ):
                yield

    return start


@on_postgres
async def test_a_busy_machine_keeps_its_run_and_one_that_comes_back_does_not(
    machine, client, task_queue, store_url, model_server, tmp_path, monkeypatch
):
    def respond(request):
        if b"Help." in request.raw and b"Lead." not in request.raw:
            return (*STORY[:2], *STORY[1:])[request.turn]
        return (call("helper", task="Help."), DONE)[request.turn]

    async def moves(run_id):
        events = (await client.get_workflow_handle(run_id).fetch_history()).events
        return [
            each
            for each in events
            if each.activity_task_scheduled_event_attributes.activity_type.name == "outlast.move"
        ]

    async def looked_twice():
        return len(await moves(request.run_id)) > 1

    model_server.respond = respond
    with contextlib.closing(Store(store_url)) as store:
        runs = Runs(client, store=store, task_queue=task_queue)
        async with machine("east"):
            run = await runs.start("lead", "Lead.")
            request = await next_request(run)
        async with machine("west"), contextlib.AsyncExitStack() as stack:
            # East takes no step, as if it had no free slot, but it beats whenever it is looked at.
            with monkeypatch.context() as patch:
                patch.setattr(Store, "last_beat", beat_and_look)
                await request.approve()
                await eventually(looked_twice)
                assert len(await kinds(runs, run, "prepared")) == 1
            await reaches(runs, await runs.get(request.run_id), "request", 2)
            # The lead hears of the move only when it next needs the workspace, and east is back by then.
            monkeypatch.setenv("OUTLAST_HOST_TIMEOUT", "600")
            await stack.enter_async_context(machine("east"))
            await (await next_request(run)).approve()
            assert (await run.result()).ok

        assert texts(tmp_path / "west" / run.id) == RIGHT
        assert [each.host for each in await kinds(runs, run, "prepared")] == ["east", "west"]
        assert (len(await moves(run.id)) > 0, (await run.diff()).turns) == (True, [1])
        with pytest.raises(InvalidInput, match=f'folder of run "{run.id}"'):
            await (await runs.get(request.run_id)).diff()


async def beat_and_look(store, queue, look=Store.last_beat):
    await store.set_beats({queue: uuid.uuid4().hex})
    return await look(store, queue)


async def test_a_worker_beats_while_its_event_loop_is_blocked(store_url):
    def beats():
        with store.database.connect() as connection:
            return connection.exec_driver_sql("SELECT queue FROM outlast_hosts").scalars().all()

    with contextlib.closing(Store(store_url)) as store:
        async with beating(store, "queue@east", 0.1), asyncio.timeout(30):
            while not beats():
                pass
        assert await store.last_beat("queue@east")


async def test_a_folder_that_is_lost_on_the_same_machine_is_made_again(serve, model_server, tmp_path):
    model_server.respond = turns(*STORY)
    run = await (await serve(writer(clone_on(tmp_path / "disk")))).start("writer", "Go.")
    request = await next_request(run)
    shutil.rmtree(tmp_path / "disk")
    await request.approve()

    assert (await run.result()).ok
    assert texts(tmp_path / "disk" / run.id) == RIGHT


async def test_a_call_that_finishes_in_a_folder_that_the_run_has_left_is_not_done(
    serve, model_server, tmp_path
):
    def move_on(tx):
        was = tx.state.prepared
        tx.append(was.replace(workspace=str(tmp_path / "new"), ownership=was.ownership.replace(moves=1)))

    @tool
    async def slow(ctx: ToolContext) -> str:
        """Write, while another worker takes the run over."""
        shutil.copytree(ctx.workspace, tmp_path / "new")
        await runs.store.journal.transact(ctx.run_id, move_on)
        write(ctx.workspace, {"stale": "1"})
        return "Written."

    model_server.respond = turns(call("slow"), DONE)
    policy = Policy(allow=["tool:slow"], unattended=True)
    runs = await serve(Agent("a", model=MODEL, tools=[slow], policy=policy, workspace=clone_on(tmp_path)))
    await (run := await runs.start("a", "Go.")).result()

    assert ([each.status for each in await run.tool_calls()], (await run.diff()).files) == (
        ["interrupted"],
        [],
    )
