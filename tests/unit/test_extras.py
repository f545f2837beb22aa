"""A feature whose extra is missing says which one to install."""

import importlib
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from outlast import InvalidInput, OutlastPlugin, Store, Tool, toolkit
from outlast.base.extras import ADAPTERS, EXTRAS, installed
from outlast.cli.agents.options import default_tools

FEATURES = {
    "fetch": toolkit.fetch,
    "mcp": lambda: toolkit.mcp("mcp-server-git"),
    "otlp": OutlastPlugin,
    "postgres": lambda: Store("postgresql://db.example.com/runs"),
    "schemas": lambda: Tool.from_schema(print, {}),
}


@pytest.fixture
def remove(monkeypatch):
    return lambda extra: monkeypatch.setitem(sys.modules, EXTRAS[extra][0], None)


def test_the_extras_are_those_of_the_project_and_all_has_every_one_but_the_adapters():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    declared = project["optional-dependencies"]
    assert declared.keys() == {*EXTRAS, *ADAPTERS, "all", "dev", "docs"}
    assert declared["all"] == [f"outlast[{','.join(EXTRAS)}]"]
    assert all(map(installed, EXTRAS | ADAPTERS))


@pytest.mark.parametrize("extra", FEATURES)
def test_a_feature_names_its_missing_extra(extra, remove, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_EXPORTER", "otlp")
    remove(extra)
    with pytest.raises(InvalidInput, match=rf'pip install "\.\[{extra}\]"'):
        FEATURES[extra]()


@pytest.mark.parametrize("extra", ADAPTERS)
def test_an_adapter_names_its_missing_extra(extra, monkeypatch):
    module = f"outlast.adapters.{extra.replace('-', '_')}"
    monkeypatch.setitem(sys.modules, ADAPTERS[extra][0], None)
    monkeypatch.delitem(sys.modules, module, raising=False)
    with pytest.raises(InvalidInput, match=rf'pip install "\.\[{extra}\]"'):
        importlib.import_module(module)


def test_the_console_command_names_its_missing_extra():
    program = "import sys; sys.modules['fastapi'] = None; from outlast.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "console"], capture_output=True, text=True, check=False
    )
    assert (done.returncode > 0, "outlast[console]" in done.stderr, "Traceback" in done.stderr) == (
        True,
        True,
        False,
    )


def test_the_default_agent_goes_without_fetch_where_that_is_missing(remove):
    assert "fetch" in default_tools()
    remove("fetch")
    assert default_tools() == ["files", "shell", "ask_user", "project"]
