"""The first release's fixtures hold everything that it could write."""

import base64
import contextlib
import json

import pytest

from compatibility import saved
from outlast import Store
from support.postgres import scratch_schema

RELEASE = "12f4707"
KINDS = {
    *("started", "prepared", "model_call", "reply", "no_reply", "call", "dispatch", "result", "late_result"),
    *("request", "decision", "steer", "heard", "pause", "unpause", "stop", "ignored_signal", "notice"),
    *("todo", "step_escalation", "check", "seal_breach", "homeostat", "sleep", "spawn", "join", "wake"),
    *("compaction", "taint", "forked", "ended"),
}
ACTIVITIES = {
    *("outlast.begin", "outlast.prepare", "outlast.model", "outlast.check", "outlast.tool"),
    *("outlast.join", "outlast.note", "outlast.finish", "outlast.notify"),
}
pytestmark = pytest.mark.parametrize("database", ["sqlite", "postgres"])


async def test_the_store_has_every_kind_of_entry_and_every_state(request, database, tmp_path):
    with contextlib.ExitStack() as stack:
        if database == "sqlite":
            url = saved.restore_sqlite(RELEASE, tmp_path)
        else:
            url = stack.enter_context(scratch_schema(request.getfixturevalue("postgres_server")))
            saved.restore_postgres(RELEASE, url)
        store = stack.enter_context(contextlib.closing(Store(url)))
        runs, requests = await store.runs(limit=None), await store.requests()
        entries = [entry for info in runs for entry in await store.entries(info.run_id)]

    def seen(kind, field):
        return {getattr(entry, field) for entry in entries if entry.kind == kind}

    assert ({entry.kind for entry in entries}, len(KINDS)) == (KINDS, 31)
    assert {info.state for info in runs} >= {"waiting", "sleeping", "paused", "ended"}
    assert {info.outcome for info in runs} == {
        None,
        "done",
        "budget_exhausted",
        "stuck",
        "cancelled",
        "failed",
    }
    assert {each.kind for each in requests} == {"approval", "recovery"}
    assert seen("model_call", "purpose") == {"turn", "forced_answer", "summary", "review", "step_judge"}
    assert seen("compaction", "summarised") == {True, False}
    assert any(seen("result", "parcel"))
    assert len({entry.echo.vendor for entry in entries if entry.kind == "reply" and entry.echo}) == 3


def test_the_histories_have_every_workflow_and_activity(database):
    histories = saved.read_json(saved.RELEASES / RELEASE / database / "histories.json.gz")

    def events(name):
        found = (
            event.get(f"{name}EventAttributes") for each in histories for event in each["history"]["events"]
        )
        return list(filter(None, found))

    started, scheduled = events("workflowExecutionStarted"), events("activityTaskScheduled")
    markers = [each["details"]["data"]["payloads"][0]["data"] for each in events("markerRecorded")]
    local = {json.loads(base64.b64decode(each))["activity_type"] for each in markers}

    assert {each["activityType"]["name"] for each in scheduled} | local == ACTIVITIES
    assert {each["workflowType"]["name"] for each in started} == {"AgentRun", "OutlastNotify"}
    assert events("workflowExecutionContinuedAsNew")
    assert events("childWorkflowExecutionCompleted")
    assert ("release@host-a" in {each["taskQueue"]["name"] for each in scheduled}) == (database == "postgres")
