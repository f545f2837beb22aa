import contextlib

import pytest
from temporalio.worker import Worker

from integration.temporal import flows
from outlast import OutlastPlugin, Runs


@pytest.fixture
def beside(task_queue, store_url):
    """`async with beside(client, *agents)` serves those and the user's workflows on one worker."""

    @contextlib.asynccontextmanager
    async def serve(client, *agents, plugin=True, **options):
        plugins = [OutlastPlugin(flows.quoter, flows.payer, *agents, store=store_url)] if plugin else []
        own = {
            "workflows": [flows.Publish, flows.Report, flows.Impatient, flows.Say, flows.Changes],
            "activities": [flows.publish],
        }
        runs = Runs(client, store=store_url, task_queue=task_queue)
        with contextlib.closing(runs.store):
            async with Worker(client, task_queue=task_queue, plugins=plugins, **own, **options):
                yield runs
        for each in plugins:
            each.store.close()

    return serve
