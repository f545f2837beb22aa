"""`show` with its figures and prompts, and `export`."""

import asyncio
import json

from markdown_it import MarkdownIt

from outlast import Agent, Store, tool
from outlast.cli.actions import transcripts
from support import MODEL, call, calls, say

TRICKY = "````\n# Heading\n<img src=x> [link](https://example.com)\x1b[2J\r\n```"
LONG = f"{TRICKY}\n{'word ' * 20_000}MIDDLE{' word' * 20_000}"


async def test_a_run_is_explained_and_exported_with_no_worker(serve, model_server, cli, monkeypatch):
    @tool(read_only=True)
    def search() -> str:
        return LONG

    model_server.script(calls(call("search"), call("<b>`x`</b>")), say(TRICKY))
    runs = await serve(
        Agent("a", model=MODEL, version="7", instructions=f"Be brief.{TRICKY}", tools=[search])
    )
    run = await runs.start("a", TRICKY, history=[{"role": "assistant", "text": "From elsewhere."}])
    await run.result()
    await serve.stop()

    async def printed(*args, code=0):
        done = await asyncio.to_thread(cli, *args)
        assert (done.exit_code, "\x1b" in done.output) == (code, False), done.output
        return done.output

    shown = await printed("show", run.id)
    assert "turn 1 " in shown
    assert "tokens in (none cached)" in shown
    assert "mostly with what search returned" in shown
    figures = json.loads(await printed("show", run.id, "--json"))["turns"]
    assert [(each["turn"], each["jumped"]) for each in figures] == [(1, False), (2, True)]

    named = f"{MODEL}  {(await run.info()).versions[0]}"
    assert named in await printed("runs", "--wide")
    assert "version 7+" in shown
    assert "a, 7+" in await printed("health", "--by", "agent,version", "--version", "7")

    prompt = await printed("show", run.id, "--prompt", 2)
    assert [word in prompt for word in ("version 7+", "│ Be brief.", '"name": "search"', "MIDDLE")] == [
        1,
        1,
        1,
        0,
    ]
    exact = json.loads(await printed("show", run.id, "--prompt", 2, "--json"))
    assert exact["instructions"] == model_server.requests[1].messages[0]["content"]
    assert "Choose a turn from 1 to 2" in await printed("show", run.id, "--prompt", 9, code=1)
    assert "with --prompt" in await printed("show", run.id, "--attempt", 1, code=2)
    assert "nobody" in await printed("export", "nobody", code=1)

    pages, read = [], Store.entries_if_any

    async def paged(*args):
        pages.append(len(page := await read(*args)))
        return page

    monkeypatch.setattr(transcripts, "_PAGE", 3)
    monkeypatch.setattr(Store, "entries_if_any", paged)
    lines = [json.loads(line) for line in (await printed("export", run.id, "--format", "jsonl")).splitlines()]
    assert ([line["seq"] for line in lines], max(pages)) == (list(range(1, sum(pages) + 1)), 3)
    assert next(line["text"] for line in lines if line.get("status") == "ok") == LONG
    assert [line["prompt"]["instructions"] for line in lines if "prompt" in line] == [exact["instructions"]]
    assert [line["figures"] for line in lines if "figures" in line] == figures

    markdown = await printed("export", run.id)
    html = MarkdownIt().render(markdown)
    assert [html.count(tag) for tag in ("<h1", "<h2", "<img", "<a ", "<b>")] == [1, 2, 0, 0, 0]
    assert all(word in markdown for word in ("MIDDLE", "From elsewhere.", "Be brief.", "The cost jumped."))
