"""The short campaign. `make chaos` runs the long one."""

import pytest

from chaos.campaign import campaign
from chaos.faults import KINDS


@pytest.mark.timeout(400)
async def test_runs_come_through_every_kind_of_fault_with_nothing_lost_or_repeated(tmp_path):
    report = await campaign(tmp_path, seed=1, runs=6, faults=5, at_once=6)

    assert report.problems == []
    assert set(report.figures["faults"]) == set(KINDS)
    assert report.figures["payments"] > 0
    assert report.figures["rollovers of root runs"] > 0
