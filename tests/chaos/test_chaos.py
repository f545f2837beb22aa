"""The short campaign. `make chaos` runs the long one."""

import pytest

from chaos.campaign import campaign
from chaos.faults import KINDS


@pytest.mark.timeout(600)
@pytest.mark.long
async def test_every_kind_of_fault_has_its_effect_and_nothing_is_lost_or_repeated(tmp_path):
    report = await campaign(tmp_path, seed=1, faults=len(KINDS), runs=4, at_once=4, progress=print)

    assert report.problems == []
    assert dict(report.effective) == dict.fromkeys(KINDS, 1)
    assert report.figures["payments"] > 0
