import contextlib

import pytest

from outlast.evaluation import Recording, stage
from outlast.testing import Environment, approve_all


@pytest.fixture
def env(temporal_server):
    with Environment.open(temporal_server.address) as environment:
        yield environment


@pytest.fixture
def shared_server(temporal_server, monkeypatch):
    """Saves each evaluation the start of a server. The tests of isolation go without it."""
    monkeypatch.setattr(stage, "_server", lambda _: contextlib.nullcontext(temporal_server.address))


@pytest.fixture
def record(env, shared_server):
    """`await record(agent, *tasks)` runs each task for real, and gives its recording."""

    async def run(agent, *tasks, decide=approve_all, **options):
        async with env.serve(agent, decide=decide) as runs:
            started = [await runs.start(agent, task, **options) for task in tasks]
            for each in started:
                await each.result()
            return [await Recording.read(each.id, runs.store) for each in started]

    return run
