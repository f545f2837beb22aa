"""Whole runs with what real models need, and what they get wrong."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from pydantic import BaseModel

from outlast import Agent, Budget, Media, ModelSettings, Policy, Prices, tool
from outlast.models import Call, ModelError, Reply, Usage
from outlast.store import transaction
from outlast.testing import ScriptedModel
from outlast.testing import call as scripted_call
from support import MODEL, call, kinds, say

AS_TEXT = '<tool_call>{"name": "page", "arguments": {"n": 1}}</tool_call>'
PDF = b"%PDF-1.4\n1 0 obj <</Type /Page>> endobj"


class Bill(BaseModel):
    total: int


@tool(read_only=True, quick=True)
async def page(n: int, note: str = "") -> str:
    return f"Page {n}."


class Wordy(ScriptedModel):
    """Each reply takes so many output tokens, and is cut off when it is allowed fewer."""

    max_output_tokens = 128_000

    def __init__(self, *replies, tokens, **options):
        super().__init__(*replies, prices=Prices(input=2, output=10), **options)
        self.tokens = tokens

    async def complete(self, prompt, stream):
        reply, needs = await super().complete(prompt, stream), self.tokens(prompt)
        used = min(needs, prompt.max_output_tokens or needs)
        usage = Usage(input_tokens=reply.usage.input_tokens, output_tokens=used)
        return (
            reply.model_copy(update={"usage": usage})
            if used == needs
            else Reply(stop="max_tokens", usage=usage)
        )


async def finish(serve, model, start=None, **options):
    runs = await serve(Agent("a", model=model, **{"tools": [page], **options}))
    run = await runs.start("a", "Go.", **start or {})
    return runs, run, await run.result()


@pytest.mark.parametrize(("budget", "calls"), [(Budget(), 1), (Budget(usd=2), 1), (Budget(usd=0.8), 2)])
async def test_a_long_reply_gets_the_room_that_the_model_and_the_budget_allow(serve, budget, calls):
    model = Wordy("Written.", tokens=lambda prompt: 30_000)
    *_, result = await finish(serve, model, budget=budget)

    assert (result.ok, result.text, len(model.prompts)) == (True, "Written.", calls)


async def test_a_reply_that_never_fits_names_the_setting(serve):
    model = Wordy("Written.", tokens=lambda prompt: 30_000)
    *_, result = await finish(serve, model, settings=ModelSettings(max_output_tokens=1000))

    assert "cut off at the output limit of 1,000 tokens. Raise max_output_tokens" in result.outcome.reason


async def test_a_small_budget_buys_many_turns_even_after_a_broken_stream(serve, model_server):
    model_server.script(say("Half a reply", cut=True), *(call("page", n=n) for n in range(20)), say("Read."))
    *_, result = await finish(serve, "anthropic:claude-sonnet-5-5", budget=Budget(usd=0.25))

    assert (result.ok, result.outcome.turns) == (True, 21)


async def test_the_forced_answer_has_room_to_think_when_the_money_runs_out(serve):
    def reply(prompt):
        return "So far." if prompt.forbid_tools else scripted_call("page", n=len(prompt.messages))

    *_, result = await finish(serve, Wordy(then=reply, tokens=lambda prompt: 8000), budget=Budget(usd=1))

    assert (result.stats.stop_cause, result.text) == ("cost_budget", "So far.")
    assert result.stats.cost_usd <= 1


def long_reader():
    return [scripted_call("page", n=n, note="n" * 12_000) for n in range(12)]


async def test_a_summary_has_room_to_think(serve):
    model = Wordy(
        *long_reader(), "Read.", aside="The gist.", tokens=lambda prompt: 10 if prompt.tools else 12_000
    )
    *_, result = await finish(serve, model, context_window=40_000, budget=Budget(usd=5))

    assert (result.ok, result.stats.compactions) == (True, 1)
    assert "The gist." in model.prompts[-1].messages[1].text


@pytest.mark.parametrize("cut_off", [1, 2])
async def test_a_cut_off_summary_is_asked_for_again_and_never_used(serve, cut_off):
    summaries = iter([*[Reply(text="Half a gi", stop="max_tokens")] * cut_off, "The gist."])
    model = ScriptedModel(*long_reader(), "Read.", aside=lambda prompt: next(summaries))
    runs, run, result = await finish(serve, model, context_window=40_000)

    summary = model.prompts[-1].messages[1].text
    assert result.ok
    assert "Half a gi" not in summary
    assert ("The gist." if cut_off == 1 else "turns are left out") in summary
    assert [notice.guard for notice in await kinds(runs, run, "notice")] == ["no_summary"] * cut_off


async def test_too_many_bytes_shrink_the_prompt_and_teach_nothing_about_the_window(serve):
    refusals = [ModelError("too_large", "HTTP 413")]
    *first, fifth = long_reader()[:5]
    model = ScriptedModel(
        *first,
        lambda prompt: refusals.pop() if refusals else fifth,
        *long_reader()[5:],
        "Read.",
        context_window=1_000_000,
    )
    runs, run, result = await finish(serve, model)

    cuts = {cut.turn for cut in await kinds(runs, run, "compaction")}
    assert (result.ok, result.stats.context_overflows, len(cuts)) == (True, 1, 1)
    assert (await kinds(runs, run, "model_call"))[-1].window == 1_000_000


async def test_a_typed_answer_is_read_from_among_words(serve, model_server):
    model_server.script(say('Here you go: {"total": 3}'))
    *_, result = await finish(serve, MODEL, output=Bill)

    assert (result.ok, result.outcome.output, model_server.count) == (True, {"total": 3}, 1)


async def test_the_schema_replaces_the_tools_only_once_the_model_has_had_its_chance_with_them(serve):
    echoed = json.dumps(Bill.model_json_schema())
    model = ScriptedModel(echoed, scripted_call("page", n=1), echoed, '{"total": 3}')
    *_, result = await finish(serve, model, output=Bill)

    assert result.outcome.output == {"total": 3}
    assert [prompt.schema_over_tools for prompt in model.prompts] == [False, False, False, True]
    assert model.prompts[0].output_schema == Bill.model_json_schema()


async def test_a_call_written_as_text_is_asked_for_again(serve, model_server):
    model_server.script(say(AS_TEXT), call("page", n=1), say("Read."))
    *_, result = await finish(serve, MODEL)

    assert (result.ok, result.text, result.outcome.tools_called) == (True, "Read.", 1)
    assert "written as text" in model_server.requests[1].last_text


@pytest.mark.parametrize(
    ("replies", "turns", "kind", "last_text"),
    [
        ([AS_TEXT], 9, "stuck", None),
        ([AS_TEXT], 1, "budget_exhausted", None),
        ([AS_TEXT, AS_TEXT, "In words."], 1, "budget_exhausted", "In words."),
    ],
)
async def test_a_call_written_as_text_is_never_the_last_text(
    serve, model_server, replies, turns, kind, last_text
):
    model_server.script(*map(say, replies))
    *_, result = await finish(serve, MODEL, budget=Budget(turns=turns), plan_first=True)

    assert (result.outcome.kind, result.text, model_server.count) == (kind, last_text, 3)


async def test_the_same_call_twice_under_one_id_runs_once_and_different_ones_both_run(serve):
    paid = []

    async def pay(cents: int) -> None:
        paid.append(cents)

    made = [
        Call(id="1", name="pay", arguments=each) for each in ('{"cents": 5}', '{"cents":5}', '{"cents": 7}')
    ]
    model = ScriptedModel(Reply(calls=tuple(made)), "Paid.")
    await finish(serve, model, tools=[pay], policy=Policy(allow=["tool:pay"]))

    assert paid == [5, 7]
    assert len({message.call_id for message in model.prompts[-1].messages[-2:]}) == 2


async def test_the_model_is_told_the_date_and_its_change_without_losing_the_prefix(serve, monkeypatch):
    now = [datetime(2031, 12, 31, 23, tzinfo=UTC)]
    monkeypatch.setattr(transaction, "datetime", type("Clock", (), {"now": lambda zone: now[0]}))

    async def linger() -> None:
        now[0] += timedelta(hours=2)

    model = ScriptedModel(scripted_call("linger"), scripted_call("linger"), "Done.")
    await finish(serve, model, tools=[tool(linger, read_only=True)], instructions="Be brief.")

    first, second, third = model.prompts
    assert first.instructions.startswith("Be brief.\n\nToday's date is Wednesday, 2031-12-31 (UTC).")
    assert first.instructions == second.instructions == third.instructions
    assert third.messages[:4] == second.messages
    assert ["Thursday, 2032-01-01" in each.text for each in third.messages] == [False] * 3 + [
        True,
        False,
        False,
    ]


async def test_pdfs_and_text_files_reach_the_model_with_the_task_and_in_results(serve, tmp_path):
    (tmp_path / "bill.pdf").write_bytes(PDF)
    (tmp_path / "notes.md").write_text("Pay by Friday.")
    files = [Media.from_file(tmp_path / name) for name in ("bill.pdf", "notes.md")]

    model = ScriptedModel(scripted_call("download"), "Read.")
    download = tool(lambda: files, name="download", read_only=True)
    await finish(serve, model, {"attachments": files}, tools=[download])

    task, _, result = model.prompts[-1].messages
    for message in (task, result):
        assert [(each.name, each.data) for each in message.documents] == [("bill.pdf", PDF)]
        assert message.text.endswith('<file name="notes.md">\nPay by Friday.\n</file>')
