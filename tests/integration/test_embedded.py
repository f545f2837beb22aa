import asyncio
import json
import os
import socket
import subprocess
import sys
from pathlib import Path
from unittest.mock import AsyncMock

import platformdirs
import psutil
import pytest
from temporalio.testing import WorkflowEnvironment

from outlast import settings
from outlast.base.errors import OutlastError
from outlast.embedded import DevServer, down, find_temporal, running_client, server, temporal_client
from support import eventually

HOLDER = """
import asyncio, sys
from outlast.embedded import server, temporal_client

async def main():
    async with temporal_client():
        print(server().pid, flush=True)
        sys.stdin.read()

asyncio.run(main())
"""


def holder():
    return subprocess.Popen([sys.executable, "-c", HOLDER], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o700)
    return path


@pytest.fixture
def bare_path(tmp_path, monkeypatch):
    """An empty PATH, an empty cache, and no way to download."""

    async def offline(**_):
        raise RuntimeError("the network is down")

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    monkeypatch.setattr(WorkflowEnvironment, "start_local", offline)
    return tmp_path


@pytest.fixture
def refusing_address():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unlistening.getsockname()[1]}"


def test_the_data_folder_is_created_private_and_holds_the_default_store(tmp_path, monkeypatch):
    monkeypatch.setenv("OUTLAST_HOME", str(tmp_path / "a" / "b"))
    assert settings.home().stat().st_mode & 0o777 == 0o700
    assert settings.store_url() == f"sqlite:///{tmp_path}/a/b/store.db"
    monkeypatch.setenv("OUTLAST_STORE", "postgresql://db/runs")
    assert settings.store_url() == "postgresql://db/runs"


def test_a_data_folder_that_cannot_be_made_is_a_clear_error(monkeypatch):
    monkeypatch.setenv("OUTLAST_HOME", __file__)
    with pytest.raises(OutlastError, match="Set OUTLAST_HOME"):
        settings.home()


async def test_a_kept_server_is_private_and_detached_and_stays_until_down(outlast_home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    assert await running_client() is None
    async with temporal_client(keep=True):
        info = server()
    async with temporal_client():
        assert server() == info
    assert await running_client() is not None

    process = psutil.Process(info.pid)
    assert "OPENAI_API_KEY" not in process.environ()
    assert os.getsid(info.pid) == info.pid
    assert {c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"} == {"127.0.0.1"}
    assert [file for file in outlast_home.rglob("*") if file.stat().st_mode & 0o077] == []

    assert (down(), down(), server()) == (True, False, None)
    async with temporal_client():
        assert server().address == info.address
    assert server() is None


async def test_processes_that_start_together_share_a_server_and_the_last_alive_stops_it():
    with holder() as first, holder() as second:
        assert int(first.stdout.readline()) == int(second.stdout.readline()) == server().pid
        async with temporal_client():
            first.kill()
            first.wait()
        assert server() is not None
    assert server() is None


async def test_workflows_outlive_a_killed_server_even_when_its_port_is_then_taken(outlast_home):
    async with temporal_client(keep=True) as client:
        await client.start_workflow("Anything", id="kept", task_queue="nobody")
    crashed = DevServer(outlast_home / "temporal")
    assert crashed.kill()
    host, port = crashed.address.split(":")
    with socket.create_server((host, int(port))):
        async with temporal_client(keep=True) as client:
            assert server().address != f"{host}:{port}"
            assert (await client.get_workflow_handle("kept").describe()).status.name == "RUNNING"


async def test_a_start_that_is_cancelled_leaves_no_server():
    async def use():
        async with temporal_client():
            await asyncio.Event().wait()

    task = asyncio.create_task(use())
    await eventually(server)
    task.cancel()
    await asyncio.wait([task])
    assert server() is None


def test_a_recorded_pid_that_now_belongs_to_another_process_is_left_alone(tmp_path):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as other:
        (tmp_path / "server.json").write_text(json.dumps({"pid": other.pid, "port": 1, "ui_port": 2}))
        assert DevServer(tmp_path).info() is None
        assert not DevServer(tmp_path).stop()
        assert other.poll() is None


def test_a_server_that_fails_to_start_is_reported_with_its_log(bare_path):
    program(bare_path / "temporal", "echo the disk is full; exit 1")
    with pytest.raises(OutlastError, match=r"(?s)stopped as it started.*the disk is full"):
        DevServer(bare_path / "server").start()


async def test_a_profile_that_names_a_server_is_used_instead(temporal_server, tmp_path, monkeypatch):
    (tmp_path / "temporal.toml").write_text(f'[profile.team]\naddress = "{temporal_server.address}"\n')
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))
    monkeypatch.setenv("TEMPORAL_PROFILE", "team")
    async with temporal_client() as client:
        assert client.service_client.config.target_host == temporal_server.address
        assert server() is None
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "missing")
    with pytest.raises(OutlastError, match='namespace "missing"'):
        await temporal_client().__aenter__()


async def test_a_profile_in_temporals_own_folder_is_found_with_no_variable(
    temporal_server, tmp_path, monkeypatch
):
    monkeypatch.delenv("TEMPORAL_CONFIG_FILE")
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    assert await running_client() is None
    folder = platformdirs.user_config_path("temporalio", ensure_exists=True)
    (folder / "temporal.toml").write_text(f'[profile.default]\naddress = "{temporal_server.address}"\n')
    assert (await running_client()).service_client.config.target_host == temporal_server.address


async def test_an_unreachable_server_is_one_clear_error(refusing_address, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", refusing_address)
    with pytest.raises(OutlastError, match=f"Cannot reach Temporal at {refusing_address}"):
        await temporal_client().__aenter__()
    assert await running_client() is None
    assert server() is None


@pytest.mark.parametrize(
    ("name", "message"), [("TEMPORAL_NAMESPACE", "no address"), ("TEMPORAL_PROFILE", "Cannot read")]
)
async def test_incomplete_settings_never_fall_back_to_the_embedded_server(name, message, monkeypatch):
    monkeypatch.setenv(name, "production")
    with pytest.raises(OutlastError, match=message):
        await temporal_client().__aenter__()


def test_temporal_comes_from_path_then_the_cache_then_conda(bare_path):
    install = (
        'while [ "$1" != --prefix ]; do shift; done; /bin/mkdir -p "$2/bin"; echo conda > "$2/bin/temporal"'
    )
    conda = program(bare_path / "mamba", install)
    assert find_temporal().read_text() == "conda\n"
    conda.unlink()
    assert find_temporal().read_text() == "conda\n"
    assert program(bare_path / "temporal", "") == find_temporal()


def test_without_conda_temporal_comes_from_the_sdk(bare_path, monkeypatch):
    async def download(download_dest_dir, **_):
        Path(download_dest_dir, "temporal-sdk-python-1").write_text("sdk")
        return AsyncMock()

    monkeypatch.setattr(WorkflowEnvironment, "start_local", download)
    assert find_temporal().read_text() == "sdk"


def test_when_every_source_fails_one_error_gives_the_causes_and_the_commands(bare_path):
    program(bare_path / "conda", "echo no such package >&2; exit 1")
    with pytest.raises(
        OutlastError, match=r"(?s)no such package.*the network is down.*brew install temporal"
    ):
        find_temporal()
