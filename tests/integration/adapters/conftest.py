"""The frameworks are slow to import, so only the tests that use them do that, through `load`."""

import gc
import importlib
import os
from functools import cache

import pytest

from integration.models.loopback import Loopback


@cache
def _load(name):
    module = importlib.import_module(name)
    gc.collect()
    gc.freeze()  # As after collection: so many objects would slow every later test's collections.
    return module


@pytest.fixture
def load(monkeypatch, tmp_path):
    """Imports a module. No SDK sees this machine's credentials, proxies or tracing, or looks for any."""
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(
            ("AWS_", "GOOGLE_", "LANGSMITH_", "LANGCHAIN_")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "none"))
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "none"))
    return _load


@pytest.fixture
async def server():
    async with Loopback() as server:
        yield server
