import pytest
from pydantic import BaseModel

from outlast import Agent, Budget, InvalidInput, Prices, tool
from outlast.testing import ScriptedModel, call, decider, deny_all, say
from outlast.toolkit import ask_user, files


class Total(BaseModel):
    cents: int


@tool
def pay(cents: int) -> str:
    return f"paid {cents}"


@tool(read_only=True)
def page(n: int) -> str:
    return f"page {n} " * 300


async def test_a_script_streams_reports_usage_records_prompts_and_serves_many_runs(outlast_env):
    model = ScriptedModel(
        say("Let me look.", call(page, n=1)), say(Total(cents=3)), prices=Prices(input=1, output=1)
    )
    agent = Agent("a", model=model, tools=[page], output=Total, budget=Budget(usd=1))
    async with outlast_env.serve(agent) as runs:
        both = [await runs.start(agent, task) for task in ("One", "Two")]
        streamed = [event.text async for event in both[0].events() if event.kind == "text"]
        results = [await run.result() for run in both]

    assert "".join(streamed) == 'Let me look.{"cents":3}'
    assert [result.outcome.output for result in results] == [Total(cents=3)] * 2
    assert results[0].stats.cost_usd == pytest.approx(results[0].outcome.usage.total / 1e6)
    assert results[0].outcome.usage.output_tokens > 0
    assert sorted(prompt.messages[0].text for prompt in model.prompts) == ["One", "One", "Two", "Two"]


async def test_a_script_keeps_its_place_through_compaction(outlast_env):
    model = ScriptedModel(
        *(say("So. " * 400, call(page, n=n)) for n in range(8)), "Read.", context_window=4000
    )
    trial = await outlast_env.run(Agent("a", model=model, tools=[page]), "Read")

    assert trial.result.stats.compactions
    assert [each.arguments["n"] for each in trial.calls] == list(range(8))


async def test_a_script_that_runs_out_fails_the_run_and_says_so(outlast_env):
    trial = await outlast_env.run(Agent("a", model=ScriptedModel(call(page, n=1)), tools=[page]), "Go")

    assert "ran out at reply 2" in trial.result.outcome.error.message
    with pytest.raises(InvalidInput, match="cannot hold"):
        ScriptedModel({"cents": 3})


async def test_a_decider_goes_by_rule_and_function_and_answers_questions(outlast_env, tmp_path):
    writes = [call("write_file", path=path, content="x") for path in ("src/a", "b")]
    turn = [*writes, call(pay, cents=1), call(pay, cents=900), call("ask_user", question="Which colour?")]
    model = ScriptedModel(turn, lambda prompt: prompt.messages[-1].text)
    agent = Agent("a", model=model, tools=[files(), pay, ask_user()], workspace=tmp_path)
    first = decider(
        approve=["write:src/**", "tool:pay"],
        deny=lambda r: r.arguments.get("cents", 0) > 100,
        answer={"COLOUR": "Teal"},
    )

    async def decide(request):
        return await first(request) or await deny_all(request)

    trial = await outlast_env.run(agent, "Go", decide=decide)

    assert [each.status for each in trial.calls] == ["ok", "denied", "ok", "denied", "ok"]
    assert "Teal" in trial.result.text


@pytest.mark.parametrize(
    ("decide", "message"),
    [(None, 'Nothing decides.*approval request for "pay"'), (lambda request: request.retry(), "was refused")],
)
async def test_a_request_that_stays_open_fails_the_test_instead_of_hanging(outlast_env, decide, message):
    with pytest.raises(AssertionError, match=message):
        await outlast_env.run(
            Agent("a", model=ScriptedModel(call(pay, cents=1)), tools=[pay]), "Go", decide=decide
        )
