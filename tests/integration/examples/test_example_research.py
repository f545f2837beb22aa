import asyncio
from contextlib import closing

from outlast import Store
from outlast.store import RunFilter
from support import call, calls, say

QUESTION = "What do owls and bats eat?"


async def research(example, tmp_path, *options):
    (tmp_path / "animals.md").write_text("Owls eat mice.\nBats eat moths.\nCows eat grass.\n")
    program = example("research.py", QUESTION, "--archive", tmp_path, *options)
    await asyncio.to_thread(program.wait, 60)
    return program


async def test_analysts_sleep_until_their_jobs_wake_them(example, model_server, tmp_path):
    def respond(request):
        if request.turn:
            return say(" ".join(request.tool_results))
        if "analyst" in request.tool_names:
            return calls(call("analyst", task="owls"), call("analyst", task="bats"))
        return call("search_archive", phrase=request.last_text)

    model_server.respond = respond
    program = await research(example, tmp_path, "--queue-seconds", 0.5)
    assert program.returncode == 0
    assert "Owls eat mice." in program.output
    assert "Bats eat moths." in program.output
    assert "Cows" not in program.output
    assert f"done, {sum(model_server.billed)} tokens" in program.output
    assert model_server.count == 6
    with closing(Store()) as store:
        (lead,) = await store.runs()
        analysts = await store.runs(RunFilter(root=lead.run_id))
        slept = [await store.entries(each.run_id, kinds=["sleep"]) for each in analysts if each.root_id]
    assert [len(entries) for entries in slept] == [1, 1]


async def test_a_lead_that_keeps_delegating_is_stopped_by_the_trees_budget(example, model_server, tmp_path):
    def respond(request):
        if "analyst" in request.tool_names and not request.tools_forbidden:
            return call("analyst", task=f"Part {request.turn}")
        return say("So far, so little. " * 300)

    model_server.respond = respond
    program = await research(example, tmp_path, "--tokens", 20_000)
    assert program.returncode == 1
    assert f"budget_exhausted, {sum(model_server.billed)} tokens" in program.output
    assert sum(model_server.billed) <= 20_000
    assert any("search_archive" in request.tool_names for request in model_server.requests)
