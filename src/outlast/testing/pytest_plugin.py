"""Fixtures. Pytest loads this in every run, so it imports the rest only when a test asks for one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from .environment import Environment


@pytest.fixture(scope="session")
def outlast_server() -> Iterator[str]:
    """The address of an embedded Temporal server that the session's tests share."""
    from .environment import scratch_server

    with scratch_server() as address:
        yield address


@pytest.fixture
def outlast_env(outlast_server: str) -> Iterator[Environment]:
    """A fresh store and task queue on that server. It holds no event loop, so any async plugin suits it."""
    from .environment import Environment

    with Environment.open(outlast_server) as environment:
        yield environment
