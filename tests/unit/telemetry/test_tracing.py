"""From entries to spans, with no I/O."""

from datetime import UTC, datetime, timedelta

from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

from outlast.core.context.messages import Call
from outlast.core.log import entries as e
from outlast.core.log import folding
from outlast.core.log.ending import ending, lost
from outlast.core.protocol.outcomes import Verdict
from outlast.core.spending.budget import Budget
from outlast.core.spending.usage import Usage
from outlast.telemetry.conventions import model, structured
from outlast.telemetry.tracing import Tracing

START, MODEL = datetime(2026, 1, 1, tzinfo=UTC), "openai-chat:ft:gpt"
STARTED = e.Started(
    segment=1, execution="x", task_queue="q", agent="clerk", model=MODEL, task="Pay.", budget=Budget()
)
ENDED = ending(folding.begin("r", STARTED), "cancelled", None, START)
PAY = {"call": 1, "tool": "pay"}


def ask(step, purpose="turn"):
    return e.ModelCalled(step=step, attempt=1, purpose=purpose, model=MODEL, priced=True)


def reply(step, purpose="turn", **fields):
    return e.Replied(step=step, purpose=purpose, model=MODEL, cost_usd=0.5, **fields)


PAYING = [
    STARTED,
    ask("m1"),
    lost(ask("m1")),
    ask("m1"),
    reply("m1", calls=[Call(id="c", name="pay", arguments="{}")], first_call=1, usage=Usage(input_tokens=7)),
    e.Dispatched(**PAY, step="c1", attempt=1, repeatable=True),
]
WHOLE = [
    *PAYING,
    e.Dispatched(**PAY, step="c1", attempt=2, repeatable=True),
    e.Returned(**PAY, status="ok", text="Paid."),
    ask("m2"),
    reply("m2", text="Done."),
    ask("k1.0", "review"),
    reply("k1.0", "review", text="No."),
    e.Checked(verdict=Verdict(passed=False), results={"review": Verdict(passed=False)}),
    ENDED,
]


def spans_of(entries, *, saving=False, segment=1):
    """Entry n is written n seconds after the start."""
    tracing, spans = Tracing(trace_id="ab" * 16, run_id="r", segment=segment), []
    for n, entry in enumerate(entries):
        spans += tracing.take(entry.model_copy(update={"seq": n + 1, "at": START + timedelta(seconds=n)}))
        tracing = Tracing.model_validate_json(tracing.model_dump_json()) if saving else tracing
    assert tracing.open == {}
    return spans


def outline(spans):
    names = {span.id: span.operation for span in spans}
    assert len(names) == len(spans)
    return [(s.name, s.start.second, s.end.second, s.error, s.parent and names[s.parent]) for s in spans]


def test_each_span_has_its_entries_times_and_its_place():
    assert outline(spans_of(WHOLE)) == [
        ("chat ft:gpt", 1, 2, "lost", "invoke_agent"),
        ("chat ft:gpt", 3, 4, None, "invoke_agent"),
        ("execute_tool pay", 5, 7, None, "invoke_agent"),
        ("chat ft:gpt", 8, 9, None, "invoke_agent"),
        ("chat ft:gpt", 10, 11, None, "check"),
        ("check", 9, 12, "check_failed", "invoke_agent"),
        ("invoke_agent clerk", 0, 13, None, None),
    ]


def test_saving_the_tracing_between_entries_changes_nothing():
    assert spans_of(WHOLE, saving=True) == spans_of(WHOLE)


def test_usage_that_is_unknown_is_left_out_and_flagged():
    gone, whole, _, unreported, *_ = (span.attributes for span in spans_of(WHOLE))
    found = [
        (each.get("gen_ai.usage.input_tokens"), each["outlast.usage.complete"])
        for each in (gone, whole, unreported)
    ]
    assert found == [(None, False), (7, True), (None, False)]


def test_a_call_that_outlasts_its_segment_has_a_span_in_each():
    first = spans_of([*PAYING, ENDED])[-2]
    second = spans_of([STARTED, e.Returned(**PAY, status="ok", text="Paid."), ENDED], segment=2)[0]
    assert [(span.name, span.error) for span in (first, second)] == [
        ("execute_tool pay", "interrupted"),
        ("execute_tool pay", None),
    ]
    assert first.id != second.id


def test_every_gen_ai_name_is_one_of_the_conventions():
    used = {name for span in spans_of(WHOLE) for name in span.attributes | span.content if "gen_ai" in name}
    assert len(used) > 10
    # The package stops at the conventions' last version before 0.1.0, which renamed this one.
    packaged = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    assert used - packaged == {"gen_ai.usage.cache_write.input_tokens"}
    assert "gen_ai.usage.cache_creation.input_tokens" not in used


def test_providers_have_the_conventions_names():
    named = [model(f"{each}:m")["gen_ai.provider.name"] for each in ("mistral", "gemini", "openai-chat")]
    assert named == ["mistral", "gcp.gemini", "openai"]


def test_content_is_structured_where_a_collector_can_take_it():
    name, deep = "gen_ai.tool.call.result", "[" * 30 + "]" * 30
    texts = ['{"a": [1, 99999999999999999999]}', '{"a": [1', "12", deep]
    sent = [structured({name: text})[name] for text in texts]
    assert sent == [{"a": [1, "99999999999999999999"]}, '{"a": [1', "12", deep]
