"""Whole runs against a model with a window."""

import asyncio
import json
import os
import random
import re
from itertools import pairwise

import pytest

from outlast import Agent, Budget, ModelSettings, tool
from outlast.toolkit import todo
from support import MODEL, call, calls, error, eventually, kinds, say
from support.sizes import sized

LOCAL_MODEL = os.environ.get("OUTLAST_LOCAL_MODEL")
UNKNOWN = "openai-chat:unknown"
LOG = "".join(f"line {n:05} é\n" for n in range(5000))
TOO_LARGE = error(400, "Too many tokens.", code="context_length_exceeded")
WIRES = pytest.mark.parametrize("provider", ["openai-chat", "anthropic"])


@tool(read_only=True)
async def page(n: int, size: int = 2000, note: str = "") -> str:
    return f"Page {n}. ".ljust(size, "x")


@tool(read_only=True, untrusted=True)
async def log() -> str:
    return LOG


def is_summary(request):
    return not request.tool_names


def reader(pages, **arguments):
    """A model that reads so many pages, however its transcript is cut."""
    numbers = iter(range(pages))

    def respond(request):
        if is_summary(request):
            return say(f"Gist of {request.tokens}.")
        if request.tools_forbidden:
            return say("Forced.")
        return say("Read.") if (n := next(numbers, None)) is None else call("page", n=n, **arguments)

    return respond


async def finish(serve, task="Read.", **options):
    runs = await serve(Agent("a", **{"model": MODEL, "tools": [page], **options}))
    run = await runs.start("a", task)
    return runs, run, await run.result()


async def test_a_long_result_is_stored_whole_and_the_model_pages_and_searches_it(serve, model_server):
    pages = []

    def respond(request):
        if request.turn == 0:
            return call("log")
        source = int(re.search(r"read_result\(id=(\d+)\)", request.tool_results[0])[1])
        if request.turn == 1:
            return call("read_result", id=source)
        if "[Characters" not in request.tool_results[-1]:
            return say("Read.")
        pages.append(re.match(r"<untrusted-data .*?>\n(.*)\n</untrusted", request.last_text, re.DOTALL)[1])
        if more := re.search(r"offset=(\d+)", request.last_text):
            return call("read_result", id=source, offset=int(more[1]))
        return calls(*(call("read_result", id=n, search="line 02500") for n in (source, 1)))

    model_server.respond = respond
    _, run, result = await finish(serve, tools=[log])

    first, *_, found, missing = model_server.requests[-1].tool_results
    assert result.ok
    assert (await run.tool_calls())[0].result == "".join(pages) == LOG
    assert len(first.encode()) < 24 * 1024
    assert [f"line {n:05}" in first for n in (0, 2500, 4999)] == [True, False, True]
    assert f"At offset {LOG.index('line 02500')}" in found
    assert "no result with the id 1" in missing


async def test_a_long_result_that_repeats_counts_as_a_repeat(serve, model_server):
    model_server.script(call("log"))
    *_, result = await finish(serve, tools=[log])

    assert (result.outcome.kind, result.stats.stop_cause, result.outcome.turns) == ("stuck", "repeat", 6)


async def test_the_free_steps_come_first_and_cost_no_call(serve, model_server):
    model_server.respond = reader(16)
    runs, run, result = await finish(serve, context_window=8000)

    assert await kinds(runs, run, "compaction")
    assert (result.ok, result.stats.compactions, model_server.count) == (True, 0, 17)
    assert "read_result(id=" in model_server.requests[-1].tool_results[0]
    assert [len(each.result) for each in await run.tool_calls()] == [2000] * 16


@WIRES
async def test_summaries_are_billed_and_keep_the_task_the_todo_list_and_the_cache(
    serve, model_server, provider
):
    read, task = reader(30, size=300, note="n" * 900), "Read every page, in order."
    plan = call("todo", steps=[{"text": "Reach the last page"}])
    model_server.respond = lambda request: plan if model_server.count == 1 else read(request)
    runs, run, result = await finish(
        serve, task, model=f"{provider}:m", tools=[page, todo()], context_window=8000
    )

    cuts, summaries = await kinds(runs, run, "compaction"), [*filter(is_summary, model_server.requests)]
    assert result.stats.compactions == sum(cut.summarised for cut in cuts) == len(summaries) >= 2
    assert result.outcome.usage.total == sum(model_server.billed)
    assert all(0.7 < cut.tokens_before / 8000 < 0.78 and 0.3 < cut.tokens_after / 8000 < 0.46 for cut in cuts)
    assert f"Gist of {summaries[0].tokens}." in summaries[1].last_text
    last = model_server.requests[-1].raw.decode()
    assert re.findall(r"Gist of (\d+)", last) == [str(summaries[-1].tokens)]
    assert all(text in last for text in (task, "not the user's words", "[ ] Reach the last page", "Page 28."))

    def prefix(request):
        """The request up to the end of its messages, less the cache marks, which move and are not cached."""
        raw = re.sub(r',\s*"cache_control":\s*\{[^}]*\}', "", request.raw.decode())
        start = re.search(r'"messages":\s*', raw).end()
        return (
            json.dumps(request.body["tools"]) + raw[start : json.JSONDecoder().raw_decode(raw, start)[1] - 1]
        )

    sent = [prefix(request) for request in model_server.requests if not is_summary(request)]
    broken = [turn for turn, (a, b) in enumerate(pairwise(sent), 1) if not b.startswith(a)]
    assert broken == [cut.turn for cut in cuts]


async def test_a_task_that_fills_most_of_the_window_is_not_summarised_around_every_turn(serve, model_server):
    model_server.window, model_server.respond = 16_000, reader(24, size=200, note="n" * 500)
    runs, run, result = await finish(serve, "Read. " * 7800, context_window=16_000)

    assert (result.ok, result.stats.context_overflows) == (True, 0)
    assert 1 <= len(await kinds(runs, run, "compaction")) <= 5


@pytest.mark.parametrize("stated", [True, False])
async def test_an_unknown_window_is_learned_from_the_first_overflow(serve, model_server, stated):
    read = reader(28)
    model_server.window = 6000 if stated else None
    model_server.respond = lambda request: TOO_LARGE if request.tokens > 6000 else read(request)
    runs, run, result = await finish(serve, model=UNKNOWN)

    assert (result.ok, result.outcome.turns, result.stats.context_overflows) == (True, 29, 1)
    assert (await kinds(runs, run, "model_call"))[-1].window == pytest.approx(6000, rel=0 if stated else 0.15)


async def test_a_second_refusal_in_a_row_fails_the_run(serve, model_server):
    model_server.script(call("page", n=1, size=20_000), TOO_LARGE)
    *_, result = await finish(serve)

    assert (result.outcome.error.kind, result.stats.context_overflows) == ("context_overflow", 2)
    _, refused, retried = model_server.requests
    assert retried.tokens < refused.tokens / 2


async def test_the_forced_answers_overflow_counts_and_is_retried(serve, model_server):
    model_server.window, model_server.respond = 4000, reader(9, size=9000)
    *_, result = await finish(serve, model=UNKNOWN, budget=Budget(turns=2))

    assert (result.outcome.last_text, result.stats.context_overflows) == ("Forced.", 1)
    assert [request.tools_forbidden for request in model_server.requests] == [False, False, True, True]


async def test_a_forced_answer_that_the_budget_cannot_pay_for_whole_is_squeezed(serve, model_server):
    model_server.respond = reader(9, size=24_000)
    *_, result = await finish(serve, budget=Budget(tokens=4000))

    assert (result.stats.stop_cause, result.outcome.last_text) == ("token_budget", "Forced.")
    assert sum(model_server.billed) <= 4000
    assert "Page 0." in model_server.requests[-1].tool_results[0]


@WIRES
@pytest.mark.long
@pytest.mark.parametrize("seed", range(int(os.environ.get("OUTLAST_TEST_SEEDS", sized(1, 4)))))
async def test_no_request_is_invalid_wherever_a_run_is_compacted_cancelled_resumed_or_forked(
    serve, model_server, provider, seed
):
    model, person = random.Random(f"model {provider} {seed}"), random.Random(f"person {provider} {seed}")

    @tool(read_only=True, untrusted=True)
    async def work(n: int, size: int, note: str) -> str:
        await asyncio.sleep(n % 4 / 100)
        return f"{n} ".ljust(size, "w")

    def one_call():
        size, note = model.choice([10, 900, 4000, 40_000]), "n" * model.choice([0, 0, 900, 2000, 30_000])
        return call(model.choice(["work"] * 9 + ["wrok"]), n=model.randrange(10**6), size=size, note=note)

    def respond(request):
        if is_summary(request) or request.tools_forbidden or model.random() < 0.1:
            return say("Words. " * model.choice([1, 300]), delay=0.02)
        return calls(*(one_call() for _ in range(model.randint(1, 4))), text=model.choice(["", "Next."]))

    model_server.window, model_server.respond = 6000, respond
    known = 6000 if seed % 2 else None
    runs = await serve(Agent("a", model=f"{provider}:m", tools=[work], context_window=known))
    run, summaries = await runs.start("a", "The first task."), 0
    for n in range(7):
        goal = model_server.count + person.randint(1, 5)

        async def moved(run=run, goal=goal):
            return model_server.count >= goal or (await run.info()).state == "ended"

        await eventually(moved)
        if person.random() < 0.5:
            await runs.send("a", "Steer. " * person.choice([1, 200]), id=run.id)
        await asyncio.sleep(person.random() / 20)
        source, forks = run, person.random() < 0.4
        if forks:
            turn = person.choice([None, person.randint(0, (await source.info()).turns)])
            run = await runs.fork(source.id, person.choice([None, f"Fork {n}."]), turn=turn)
        await source.cancel()
        result = await source.result()
        assert result.outcome.kind != "failed", result.outcome
        summaries += result.stats.compactions
        if not forks:
            run = await runs.resume(run.id, person.choice([None, f"Resume {n}."]), budget=Budget(turns=3))
    await run.cancel()

    assert (await run.result()).outcome.kind != "failed"
    assert (model_server.invalid, summaries > 0) == ([], True)
    assert all(b"The first task." in each.raw for each in model_server.requests if not is_summary(each))


@pytest.mark.skipif(not LOCAL_MODEL, reason="OUTLAST_LOCAL_MODEL is not set")
@pytest.mark.timeout(400)
@WIRES
async def test_a_run_survives_a_real_servers_overflow(serve, provider):
    @tool(read_only=True)
    async def get_weather(city: str) -> str:
        """Get the weather in a city."""
        return "".join(f"On day {n} it is sunny in {city}. " for n in range(600))

    address = LOCAL_MODEL.rstrip("/").removesuffix("/v1") + "/v1" * (provider == "openai-chat")
    settings = ModelSettings(base_url=address, max_output_tokens=64)
    wanted = json.dumps({"name": "get_weather", "arguments": {"city": "Paris"}})
    options = {"model": f"{provider}:smollm", "tools": [get_weather], "budget": Budget(turns=2)}

    # A tiny model samples its replies, and sometimes rambles instead of calling the tool.
    for _ in range(10):
        task = f"Repeat this exactly:\n<tool_call>\n{wanted}\n</tool_call>"
        runs, run, result = await finish(serve, task, settings=settings, **options)
        if result.stats.context_overflows:
            break

    assert result.outcome.kind != "failed", result.outcome
    assert (result.outcome.turns, result.stats.context_overflows) == (2, 1)
    assert (await kinds(runs, run, "no_reply"))[0].window == 2048
