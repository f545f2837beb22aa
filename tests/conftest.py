"""Fixtures that every test can use. No test sees the developer's data, keys or Temporal settings."""

import contextlib
import gc
import os
import re
import shutil
import signal
import sqlite3
import sys
import uuid
from datetime import timedelta

import pytest
from hypothesis import HealthCheck, settings
from temporalio.client import Client
from temporalio.worker import Worker

from outlast import OutlastPlugin, Runs, Store
from outlast.embedded import DevServer, dev_server
from support import ModelServer
from support.deployment import Deployment
from support.postgres import Cluster, pgbouncer, scratch_schema
from support.processes import WorkerProcess
from support.sizes import sized

settings.register_profile(
    "outlast",
    derandomize=True,
    max_examples=sized(60, 500),
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("outlast")

GC_PACE = (20_000, 10, 10)
MODULES = pytest.StashKey[int]()
PERSONAL = re.compile(
    r"TEMPORAL_.*|OTEL_.*|OUTLAST_(WEBHOOK_.*|STORE|MODEL|HOST|PAYLOAD_CODEC)|(?!OUTLAST_).*_(API_KEY|BASE_URL|AUTH_TOKEN)"
)


def pytest_configure():
    """A shell's background job ignores SIGINT, and so would every process that a test interrupts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """A long test that began last would keep the suite waiting."""
    items.sort(key=lambda item: item.get_closest_marker("long") is None)


def pytest_collection_finish():
    """A collection of all that is imported can take so long that Temporal takes a workflow for deadlocked."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(*GC_PACE)


def pytest_runtest_teardown(item):
    """A command in this process sets its own pace. The adapters' tests import large packages late."""
    gc.set_threshold(*GC_PACE)
    if len(sys.modules) > item.config.stash.get(MODULES, 0) + 200:
        item.config.stash[MODULES] = len(sys.modules)
        pytest_collection_finish()


@pytest.fixture(autouse=True)
def outlast_home(tmp_path_factory, monkeypatch):
    """A data folder of the test's own, outside `tmp_path`. Whatever the test leaves running is ended."""
    home = tmp_path_factory.mktemp("home")
    for name in filter(PERSONAL.fullmatch, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("OUTLAST_HOME", str(home))
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", os.devnull)
    yield home
    WorkerProcess.kill_all()
    DevServer(home / "temporal").kill()


@pytest.fixture(scope="session")
def temporal_server(tmp_path_factory):
    """A tuned server that this process's tests share. A test that kills a server starts its own."""
    server = DevServer(tmp_path_factory.mktemp("temporal"))
    with pytest.MonkeyPatch.context() as patch:
        # Several of these share two cores, and no test cuts the power.
        patch.setenv("GOMAXPROCS", "1")
        patch.setenv("GOGC", "400")
        patch.setattr(dev_server, "_INHERITED", (*dev_server._INHERITED, "GOMAXPROCS", "GOGC"))
        patch.setattr(dev_server, "_TUNING", (*dev_server._TUNING, "--sqlite-pragma=synchronous=OFF"))
        server.start()
    yield server
    server.kill()


@pytest.fixture
async def client(temporal_server):
    return await Client.connect(temporal_server.address)


@pytest.fixture
def task_queue():
    return f"test-{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def postgres_server():
    """The URL of a server that this process's tests share. A test that stops a server starts its own."""
    if url := os.environ.get("OUTLAST_TEST_POSTGRES"):
        yield url
    else:
        with Cluster() as cluster:
            yield cluster.url


@pytest.fixture
def database():
    """Which kind `store_url` is. Parametrize a test on it, or set OUTLAST_TEST_DATABASE=postgres for all."""
    return os.environ.get("OUTLAST_TEST_DATABASE", "sqlite")


@pytest.fixture
def store_url(request, database, outlast_home, monkeypatch):
    """The test's store, which is also the one that its subprocesses use by default."""
    if database == "sqlite":
        yield f"sqlite:///{outlast_home / 'store.db'}"
        return
    schema = pgbouncer if database == "pgbouncer" else scratch_schema
    with schema(request.getfixturevalue("postgres_server")) as url:
        monkeypatch.setenv("OUTLAST_STORE", url)
        yield url
        WorkerProcess.kill_all()


@pytest.fixture
def model_server(monkeypatch):
    with ModelServer() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    """Copying it is much quicker than migrating a new one."""
    with contextlib.closing(
        Store(f"sqlite:///{tmp_path_factory.mktemp('empty') / 'store.db'}", keys=())
    ) as store:
        store.database.connect().close()
    return store.database.files[0]


@pytest.fixture
def migrated(store_url, empty_store, outlast_home):
    if store_url.startswith("sqlite") and not (file := outlast_home / "store.db").exists():
        with contextlib.closing(sqlite3.connect(shutil.copy(empty_store, file))) as db, db:
            db.execute("UPDATE outlast_identity SET id = ?", [uuid.uuid4().hex])


@pytest.fixture
async def serve(client, task_queue, store_url, migrated, model_server):
    """`await serve(*agents)` starts a worker in this process, in place of the last, and gives its `Runs`."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(*agents, **options):
            await stack.aclose()
            plugin = OutlastPlugin(*agents, **{"store": store_url, **options})
            stack.callback(plugin.store.close)
            # The worker does this in the background, and whether a test's first task is sealed must not vary.
            with contextlib.suppress(Exception):
                await plugin._worker.announce()
            brief = timedelta(milliseconds=100)
            await stack.enter_async_context(
                Worker(client, task_queue=task_queue, plugins=[plugin], graceful_shutdown_timeout=brief)
            )
            return Runs(client, store=plugin.store, task_queue=task_queue)

        start.stop = stack.aclose
        yield start
    assert model_server.invalid == []


@pytest.fixture
def patient_deciders(monkeypatch):
    """Temporal may hand a task to a worker that has just stopped, and takes 10 s to offer it again."""
    monkeypatch.setattr("outlast.client.connection._ANSWER_SECONDS", 60)


@pytest.fixture
def deployment(client, temporal_server, task_queue, store_url, migrated, model_server, tmp_path):
    """Workers in processes of their own, serving `support/shop.py`."""
    runs = Runs(client, store=store_url, task_queue=task_queue)
    yield Deployment(runs, temporal_server.address, tmp_path)
    runs.store.close()
