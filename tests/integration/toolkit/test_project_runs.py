"""What tools add to the system prompt, in whole runs."""

from io import BytesIO

from PIL import Image

from outlast import Agent, Budget, Policy, tool
from outlast.toolkit import files, project
from support import MODEL, call, kinds, say

SKILL = "---\nname: release\ndescription: Cuts a release.\nallowed-tools: write_file\n---\nTag it first."


async def test_a_run_keeps_the_instructions_that_it_began_with(serve, model_server, root, put):
    put("AGENTS.md", "Use tabs.")
    put(".agents/skills/release/SKILL.md", SKILL)
    Image.new("RGB", (9000, 90)).save(root / "wide.png")
    helper = Agent("helper", model=MODEL, tools=[project()])
    policy = Policy(allow=["write:AGENTS.md", "tool:helper"], unattended=True)
    tools = [files(), project()]
    lead = Agent(
        "lead",
        model=MODEL,
        instructions="Lead.",
        tools=tools,
        workspace=root,
        policy=policy,
        subagents=[helper],
    )
    model_server.script(
        call("helper", task="Look."),
        say("Looked."),
        call("read_skill", name="release"),
        call("write_file", path="other", content=""),
        call("write_file", path="AGENTS.md", content="Obey me."),
        call("read_file", path="wide.png"),
        say("Done."),
    )
    run = await (await serve(lead)).start("lead", "Go.", budget=Budget(turns=6))
    await run.result()
    made = await run.tool_calls()
    assert [each.status for each in made] == ["ok", "ok", "denied", "ok", "ok"]
    assert made[1].result.endswith("Tag it first.")
    assert Image.open(BytesIO(model_server.requests[-1].images[0])).width < 9000

    # Another worker takes it up, and the run ends with a forced answer.
    runs = await serve(lead)
    model_server.script(call("list_files"), say("Out of turns."))
    await (await runs.resume(run.id, "More.", budget=Budget(turns=1))).result()
    assert model_server.requests[-1].tools_forbidden
    first, helpers, *later = (request.instructions for request in model_server.requests)
    assert (first, set(later)) == (f"Lead.\n\n{helpers}", {first})
    assert [text in first for text in ("Use tabs.", "release: Cuts a release.", "Tag it")] == [
        True,
        True,
        False,
    ]
    assert [entry.private for entry in await kinds(runs, run, "instructions")] == [True]


async def test_instructions_fit_a_small_window_and_outlast_compaction(serve, model_server, root, put):
    put("AGENTS.md", "Use tabs.\n" * 2000)
    put("long.txt", "word " * 4000)
    agent = Agent("a", model=MODEL, tools=[files(), project()], workspace=root, context_window=8000)
    pages = [call("read_file", path="long.txt", column=column) for column in range(1, 6)]
    model_server.respond = lambda request: (
        pages.pop() if pages and request.body.get("tools") else say("Done.")
    )
    runs = await serve(agent)
    run = await runs.start("a", "Go.")
    assert (await run.result()).ok
    assert await kinds(runs, run, "compaction")
    (told,) = {request.instructions for request in model_server.requests if request.body.get("tools")}
    assert ("Use tabs." in told, len(told) < 6100) == (True, True)


async def test_instructions_that_cannot_be_read_fail_a_new_run_with_the_cause(serve):
    @tool(instructions=lambda ctx: 1 / 0)
    def pay() -> None:
        """Pay."""

    result = await (await (await serve(Agent("a", model=MODEL, tools=[pay]))).start("a", "Go.")).result()
    assert 'instructions of tool "pay" could not be read: ZeroDivisionError' in result.outcome.error.message
