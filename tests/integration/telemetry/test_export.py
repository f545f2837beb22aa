"""Real runs, and what an OTLP receiver gets of them."""

import asyncio
import shutil

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from outlast import Agent, Store, tool
from outlast.core.log.ending import abandoned
from outlast.store import schema
from outlast.store.endings import end_abandoned
from outlast.telemetry import Telemetry
from support import MODEL, call, calls, error, eventually, histories, next_request, say, turns
from support.deployment import SHOP

CHAT = "chat gpt-4o"


@tool(read_only=True)
def look(order: str) -> str:
    with trace.get_tracer_provider().get_tracer("shop").start_as_current_span("query"):
        return "SECRET result"


@tool
async def pay(note: str) -> str:
    raise ValueError("SECRET failure")


CLERK = Agent("clerk", model=MODEL, tools=[look, pay])
LOOKING = turns(call("look", order="SECRET order"), say("SECRET answer"))
LOOKED = ["invoke_agent clerk", [CHAT, "execute_tool look", CHAT]]


async def cursors_left(store):
    return await store.database.read(lambda c: c.execute(schema.cursors.select()).all())


async def test_a_killed_worker_loses_no_span_and_none_comes_twice(deployment, model_server, receiver, client):
    script = turns(*(call("look", order=n) for n in range(2)), call("pay", cents=500), say("Done."))
    model_server.respond, receiver.refuses = script, {"traces"}
    # Beside the shop is a `requests.py`, which would hide the library that the exporter uses.
    shop = shutil.copy(SHOP, deployment.folder)
    worker = await deployment.worker(shop, OUTLAST_ROLLOVER_EVENTS=10)
    run = await deployment.runs.start("clerk", "Pay order 1.")
    request = await next_request(run)
    await eventually(lambda: receiver.refused)

    worker.kill()
    receiver.refuses = set()
    workers = await asyncio.gather(*(deployment.worker(shop, OUTLAST_ROLLOVER_EVENTS=10) for _ in range(2)))
    await request.approve(by="ada")
    result = await run.result()
    await eventually(lambda: receiver.tree() and receiver.records)
    await asyncio.gather(*(asyncio.to_thread(each.terminate) for each in workers))

    steps = [*[CHAT, "execute_tool look"] * 2, CHAT, "wait approval", "execute_tool pay", CHAT]
    assert receiver.tree() == ["invoke_agent clerk", steps]
    assert len(receiver.spans) == len({span.span_id for span in receiver.spans}) == 9
    assert len({span.trace_id for span in receiver.spans}) == 1
    assert len(await histories(client, run.id)) > 1
    [record], root, outcome = receiver.records, receiver.spans[-1], result.outcome
    assert (record.event_name, record.trace_id, record.span_id) == ("run.end", root.trace_id, root.span_id)
    assert receiver.attributes(record).items() >= {
        ("outlast.outcome", "done"),
        ("outlast.turns", outcome.turns),
        ("outlast.tools_called", outcome.tools_called),
        ("outlast.total_cost_usd", result.stats.cost_usd),
        *((f"outlast.usage.{name}", count) for name, count in outcome.usage),
    }
    assert await cursors_left(deployment.runs.store) == []


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_a_tree_is_one_trace_and_its_metrics_add_up(receiver, serve, model_server, monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "shop")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=blue")
    leading = turns(calls(call("clerk", task="One"), call("clerk", task="Two")), say("Both."))
    model_server.respond = lambda request: (leading if "Lead" in str(request.messages) else LOOKING)(request)
    runs = await serve(Agent("lead", model=MODEL, subagents=[CLERK]))

    result = await (await runs.start("lead", "Lead")).result()
    await serve.stop()

    assert receiver.tree() == ["invoke_agent lead", [CHAT, *["execute_tool clerk", LOOKED] * 2, CHAT]]
    assert (len({span.trace_id for span in receiver.spans}), len(receiver.records)) == (1, 3)
    assert receiver.attributes(receiver.got["traces"][0].resource_spans[0].resource)["service.name"] == "shop"
    assert receiver.headers["x-team"] == "blue"
    inference, cost = "gen_ai.client.inference", receiver.metrics["outlast.cost"]
    for kind in ("input_tokens", "output_tokens"):
        each = receiver.metrics[f"{inference}.operation.{kind}"].histogram.data_points
        used = receiver.metrics[f"{inference}.usage.{kind}"].sum.data_points
        total = getattr(result.outcome.usage, kind)
        assert (sum(point.sum for point in each), sum(point.as_int for point in used)) == (total, total)
        assert {receiver.attributes(point)["gen_ai.token.modality"] for point in used} == {"unknown"}
    assert {name for name in receiver.metrics if name.endswith(".duration")} == {
        f"{inference}.duration",
        "gen_ai.execute_tool.duration",
        "gen_ai.invoke_agent.duration",
    }
    assert sum(point.as_double for point in cost.sum.data_points) == pytest.approx(result.stats.cost_usd)
    durations = receiver.metrics[f"{inference}.duration"].histogram.data_points
    assert sum(point.count for point in durations) == 6


@pytest.mark.parametrize("asked", [False, True])
async def test_content_is_sent_only_when_asked_for(receiver, serve, model_server, monkeypatch, asked):
    if asked:
        monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    model_server.respond = turns(
        call("look", order="SECRET order"), call("pay", note="SECRET note"), error(400, "SECRET refusal")
    )
    runs = await serve(CLERK)

    run = await runs.start("clerk", "SECRET task")
    await (await next_request(run)).approve(by="SECRET person")
    await run.result()
    await serve.stop()

    sent = str(receiver.got)
    words = ["task", "order", "result", "note", "person", "failure", "refusal"]
    assert [word for word in words if f"SECRET {word}" in sent] == (words if asked else [])
    assert ("SECRET" in sent) == asked
    if asked:
        sent = {key: value for span in receiver.spans for key, value in receiver.attributes(span).items()}
        assert receiver.pairs(sent["gen_ai.tool.call.arguments"]) == {"note": "SECRET note"}
        assert receiver.pairs(sent["gen_ai.input.messages"].values[0].kvlist_value)["role"] == "user"
        assert set(receiver.pairs(sent["gen_ai.output.messages"].values[0].kvlist_value)) == {"role", "parts"}
    failed = [span.name for span in receiver.spans if span.status.code == span.status.STATUS_CODE_ERROR]
    assert failed == ["execute_tool pay", CHAT, "invoke_agent clerk"]


async def test_a_resume_keeps_the_trace_a_fork_has_its_own_and_older_runs_stay_out(
    receiver, serve, model_server, monkeypatch
):
    model_server.respond = LOOKING
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    runs = await serve(CLERK)
    await (await runs.start("clerk", "Before.")).result()
    assert await cursors_left(runs.store) == []
    monkeypatch.delenv("OTEL_SDK_DISABLED")
    runs, receiver.refuses = await serve(CLERK), {"logs"}

    run = await runs.start("clerk", "Look.")
    await run.result()
    await (await runs.resume(run.id, "Again.")).result()
    fork = await runs.fork(run.id, turn=1)
    await fork.result()
    await serve.stop()

    assert receiver.tree() == [*LOOKED, *["invoke_agent clerk", [CHAT]] * 2]
    traces = {(receiver.attributes(span)["outlast.run.id"], span.trace_id) for span in receiver.spans}
    assert sorted(run_id for run_id, _ in traces) == sorted([run.id, fork.id])
    assert len({trace_id for _, trace_id in traces}) == 2
    assert {cursor.signal for cursor in await cursors_left(runs.store)} == {"logs"}


async def test_an_ending_that_a_client_wrote_is_swept_up_once(receiver, serve, model_server, store_url):
    model_server.respond = turns(call("pay", note="x"))
    runs = await serve(CLERK)
    run = await runs.start("clerk", "Pay.")
    await next_request(run)
    await serve.stop()
    stores = [Store(store_url) for _ in range(3)]
    await end_abandoned(stores[0].journal, run.id, 1, abandoned("it was terminated"))

    async def sweep(store):
        async with Telemetry(store).running():
            pass
        store.close()

    await asyncio.gather(*map(sweep, stores))

    assert receiver.tree() == ["invoke_agent clerk", [CHAT, "wait approval", "execute_tool pay"]]
    assert [receiver.attributes(record)["error.type"] for record in receiver.records] == ["terminated"]


async def test_the_applications_provider_gets_the_spans_with_a_tools_own_inside(
    receiver, serve, model_server, monkeypatch
):
    provider, memory = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(memory))
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    model_server.respond = LOOKING
    runs = await serve(CLERK)

    await (await runs.start("clerk", "Look.")).result()
    await serve.stop()

    spans = {span.name: span for span in memory.get_finished_spans()}
    inner, outer = spans["query"].parent, spans["execute_tool look"].context
    assert (inner.trace_id, inner.span_id) == (outer.trace_id, outer.span_id)
    assert (len(memory.get_finished_spans()), receiver.spans, len(receiver.records)) == (5, [], 1)


async def test_a_trace_that_is_not_sampled_is_left_out_whole(receiver, serve, model_server, monkeypatch):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "parentbased_always_off")
    model_server.respond = LOOKING
    runs = await serve(CLERK)

    await (await runs.start("clerk", "Look.")).result()
    await serve.stop()

    assert (receiver.spans, len(receiver.records)) == ([], 1)
