"""Saved histories replay on today's workflows, so a change cannot strand a waiting run.

Never replace a history that a release wrote. `save_release.py` saves those of a new release.
"""

from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from compatibility.saved import RELEASES, read_json
from outlast import OutlastPlugin

HERE = Path(__file__).parent
SAVED = sorted([*HERE.glob("histories/*.json.gz"), *RELEASES.glob("*/*/histories.json.gz")])


@pytest.mark.parametrize("path", SAVED, ids=lambda path: str(path.relative_to(HERE)))
async def test_the_saved_histories_replay(path):
    saved = read_json(path)

    async def histories():
        for each in saved:
            yield WorkflowHistory.from_json(each["id"], each["history"])

    replayer = Replayer(workflows=[], plugins=[OutlastPlugin()])
    async with replayer.workflow_replay_iterator(histories()) as results:
        failures = [(each.history.workflow_id, each.replay_failure) async for each in results]

    assert failures == [(each["id"], None) for each in saved]
