"""What can be checked of infra/ with no Docker engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from outlast import ToolContext
from outlast.cli.agents.python_file import load_agents
from outlast.console import Access
from outlast.embedded.binary import NO_VERSION_CHECK
from outlast.embedded.dev_server import _TUNING as SERVER_TUNING
from outlast.plugin import _TUNING as WORKER_TUNING
from outlast.toolkit import Sandbox

INFRA = Path(__file__).parents[2] / "infra"
REQUIRED = re.findall(r"^(\w+)=$", (INFRA / ".env.example").read_text(), re.MULTILINE)
FILLED = {name: f"the-value-of-{name.lower()}" for name in REQUIRED}


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    """`config(values, *more_files)` runs `docker compose config` with those values as its .env."""
    for command in (["docker", "compose"], ["docker-compose"]):
        if shutil.which(command[0]):
            asked = subprocess.run([*command, "version"], capture_output=True, check=False)
            if asked.returncode == 0:
                break
    else:
        pytest.skip("Docker Compose is not installed.")
    env_file = tmp_path_factory.mktemp("compose") / "env"

    def run(values, *more_files):
        env_file.write_text("".join(f"{name}={value}\n" for name, value in values.items()))
        files = [f"--file={INFRA / name}" for name in ("compose.yaml", *more_files)]
        return subprocess.run(
            [*command, *files, f"--env-file={env_file}", "config", "--format=json"],
            env={name: os.environ[name] for name in ("PATH", "HOME") if name in os.environ},
            capture_output=True,
            text=True,
            check=False,
        )

    return run


def services_of(done):
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


@pytest.fixture(scope="module")
def services(config):
    return services_of(config({**FILLED, "ANTHROPIC_API_KEY": "a-provider-key"}))


@pytest.mark.parametrize("name", REQUIRED)
def test_the_stack_is_refused_while_a_value_is_empty(config, name):
    done = config({**FILLED, name: ""})
    assert done.returncode != 0
    assert name in done.stderr


def test_only_the_two_web_pages_are_published_and_only_on_loopback(services):
    published = {(name, port["host_ip"]) for name, each in services.items() for port in each.get("ports", ())}
    assert published == {("console", "127.0.0.1"), ("temporal-ui", "127.0.0.1")}
    assert services["temporal-ui"]["environment"]["TEMPORAL_DISABLE_WRITE_ACTIONS"] == "true"


def test_every_service_but_the_set_up_steps_has_a_health_check(services):
    unchecked = {name for name, each in services.items() if "healthcheck" not in each}
    assert unchecked == {"temporal-schema", "temporal-namespace"}


def test_every_file_that_the_stack_names_exists(services):
    mounts = [mount for each in services.values() for mount in each.get("volumes", ())]
    builds = [each["build"] for each in services.values() if "build" in each]
    files = [Path(mount["source"]) for mount in mounts if mount["type"] == "bind"]
    files += [Path(build["context"], build["dockerfile"]) for build in builds]
    assert [file for file in files if not file.is_file()] == []


@pytest.mark.parametrize(
    ("secret", "holders"),
    [
        ("a-provider-key", {"worker"}),
        (FILLED["CONSOLE_APPROVER_TOKEN"], {"console"}),
        (FILLED["POSTGRES_PASSWORD"], {"postgres"}),
        (FILLED["OUTLAST_DB_PASSWORD"], {"postgres", "worker", "console"}),
        (FILLED["TEMPORAL_DB_PASSWORD"], {"postgres", "temporal", "temporal-schema"}),
    ],
)
def test_a_secret_goes_only_to_the_services_that_need_it(services, secret, holders):
    assert {name for name, each in services.items() if secret in json.dumps(each)} == holders


def test_a_worker_has_time_to_drain(services):
    parts = re.findall(r"(\d+)([ms])", services["worker"]["stop_grace_period"])
    grace = sum(int(count) * {"m": 60, "s": 1}[unit] for count, unit in parts)
    assert grace > WORKER_TUNING["graceful_shutdown_timeout"].total_seconds()


def test_only_the_sandbox_file_loosens_a_container_and_only_the_worker(config, services):
    loosened = services_of(config(FILLED, "compose.sandbox.yaml"))
    assert "unconfined" not in json.dumps(services)
    assert [name for name, each in loosened.items() if "unconfined" in json.dumps(each)] == ["worker"]
    assert "no-new-privileges:true" in loosened["worker"]["security_opt"]


def test_the_console_is_given_each_token_that_its_file_names(services):
    text = (INFRA / "tokens.toml").read_text()
    access = Access.read(text, "tokens.toml", services["console"]["environment"])
    assert access.bearer(f"Bearer {FILLED['CONSOLE_APPROVER_TOKEN']}").grant.role == "approver"
    assert access.bearer(f"Bearer {FILLED['CONSOLE_VIEWER_TOKEN']}").grant.role == "viewer"


def test_temporal_is_tuned_as_the_embedded_server_is():
    flags = "\n".join([NO_VERSION_CHECK, *SERVER_TUNING])
    ours = re.findall(r"^(\S+): \[\{value: (.+)\}\]$", (INFRA / "temporal.yaml").read_text(), re.MULTILINE)
    assert dict(ours) == dict(re.findall(r"--dynamic-config-value=(.+?)=(.+)", flags))


@pytest.fixture
def load_assistant(monkeypatch, tmp_path):
    monkeypatch.setenv("OUTLAST_MODEL", "openai-chat:gpt-4o")
    monkeypatch.setenv("OUTLAST_WORKSPACES", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    # Loading a file registers it under its name, which other tests' files also have.
    return lambda: load_agents(Path(shutil.copy(INFRA / "agents.py", tmp_path / "stack-agents.py")))[0]


@pytest.mark.parametrize("shortfall", [None, "bwrap fails here"])
def test_the_agent_has_a_shell_only_where_the_sandbox_works(load_assistant, monkeypatch, shortfall):
    monkeypatch.setattr(Sandbox, "shortfall", lambda self: shortfall)
    assert ("shell" in load_assistant().toolbox) == (shortfall is None)


def test_each_run_has_its_own_folder_in_the_volume_whatever_its_id(load_assistant, tmp_path):
    prepare = load_assistant().workspace
    folders = {prepare(ToolContext(run_id=name, idempotency_key="")) for name in ("a", "a", "..", "/b/c")}
    assert [folder.resolve().parent for folder in folders] == [tmp_path.resolve()] * 3
