"""A release's runs can be saved and replayed, and the agents that made them act as they did."""

import contextlib

import pytest

from compatibility import saved
from compatibility.agents import agents
from outlast import Store
from outlast.evaluation import Recording
from outlast.evaluation.recording import why_no_baseline
from outlast.testing import Environment
from support.sizes import sized

SOME = {"late", "sealed", "edited", "forked", "overflowed"}


@pytest.mark.long
@pytest.mark.parametrize("release", saved.releases())
async def test_a_releases_runs_replay_from_files(release, temporal_server, tmp_path):
    served, replayed = {agent.name: agent for agent in agents()}, set()
    with (
        contextlib.closing(Store(saved.restore_sqlite(release, tmp_path))) as store,
        Environment.open(temporal_server.address) as env,
    ):
        for info in await store.runs(limit=None):
            result = await store.result(info.id)
            if result and not why_no_baseline(result) and sized(info.id in SOME, True):
                (await Recording.read(info.id, store)).save(file := tmp_path / "run.json")
                new = await env.replay(served[info.agent], file, agents=served.values())
                assert (new.result.text, new.result.outcome.turns) == (result.text, info.turns), info.id
                replayed.add(info.id)
    assert replayed >= SOME
