"""The plugin as a user's project meets it, in a pytest run of its own."""

import os
import subprocess
import sys

UNUSED = """
import sys

def test_nothing_heavy_is_loaded(request):
    assert request.config.pluginmanager.has_plugin("outlast")
    assert not {"temporalio", "pydantic", "sqlalchemy"} & set(sys.modules)
"""
USED = """
import pytest
import outlast
from outlast.testing import ScriptedModel

agent = outlast.Agent("a", model=ScriptedModel("Hi"))

@pytest.fixture
def anyio_backend():
    return "asyncio"

@pytest.mark.anyio
async def test_under_anyio(outlast_env):
    assert (await outlast_env.run(agent, "Go")).result.text == "Hi"

@pytest.mark.asyncio
async def test_the_programs_own_client_finds_a_fresh_store(outlast_env):
    async with outlast.local(agent) as runs:
        assert await runs.list() == []
        assert runs.client.service_client.config.target_host == outlast_env.address
"""


def run_pytest(folder, source, **variables):
    (folder / "test_mine.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", "-p", "no:langsmith_plugin"]
    env = {**os.environ, **variables}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False).stdout


def test_a_run_that_does_not_use_the_plugin_loads_nothing_heavy(tmp_path):
    assert "1 passed" in run_pytest(tmp_path, UNUSED)


def test_the_fixture_suits_both_async_plugins_and_leaves_real_settings_alone(tmp_path):
    real = tmp_path / "real"
    settings = {
        "OUTLAST_HOME": str(real),
        "OUTLAST_STORE": f"sqlite:///{real}.db",
        "TEMPORAL_NAMESPACE": "live",
    }

    assert "2 passed" in run_pytest(tmp_path, USED, TEMPORAL_ADDRESS="not an address", **settings)
    assert list(tmp_path.glob("real*")) == []
