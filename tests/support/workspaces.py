"""Fixtures for calling tools directly, on a workspace of the test's own."""

import os

import pytest

from outlast.core.policy.policy import Gate, Policy
from outlast.toolkit import ToolContext


def require(sandbox):
    if problem := sandbox.shortfall():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(problem)


@pytest.fixture
def root(tmp_path):
    (tmp_path / "workspace").mkdir()
    return (tmp_path / "workspace").resolve()


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/note.txt").write_text("hidden\n")
    return tmp_path / "outside"


@pytest.fixture
def context(root):
    def make(*, reserved=(), **rules):
        gate = Gate(Policy(**{"allow": ["write:**"], **rules}))
        return ToolContext(
            run_id="run", workspace=root, judge=gate.judge_subject, gate=gate, reserved=reserved
        )

    return make


@pytest.fixture
def ctx(context):
    return context()


@pytest.fixture
def put(root):
    def write(name, data="hidden\n"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        return root / name

    return write
