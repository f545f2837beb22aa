"""What an evaluation runs, what it gives the model, and what it reports."""

import asyncio
import math
import re
from dataclasses import replace

import pytest
from pydantic import BaseModel

import outlast
from outlast import Agent, Approval, Blocked, InvalidInput, Media, Policy, Prices, RunNotFound, Verdict, tool
from outlast.checks import Command
from outlast.evaluation import Recording
from outlast.evaluation.playback import NOT_ON_RECORD, CallKeys
from outlast.models import ModelError
from outlast.testing import ScriptedModel, call
from outlast.toolkit import Toolset, ask_user, files, wait
from support import next_request, reaches
from support.sizes import sized

ran = []
CHART = Media(data=b"a,b\n1,2\n", media_type="text/csv")


@pytest.fixture(autouse=True)
def _nothing_has_run():
    ran.clear()


@tool(read_only=True)
def look_up(order: int, detail: bool = False) -> str:
    ran.append(("look_up", order))
    return f"Order {order}, look {len(ran)}."


@tool
def refund(order: int, cents: int = 500) -> str:
    ran.append(("refund", order, cents))
    return f"Refunded {cents}."


def support(*replies, tools=(look_up, refund), prices=None, **options):
    model = ScriptedModel(*replies, "Done.", **({"prices": prices} if prices else {}))
    return Agent("support", model=model, tools=tools, **options)


def results(agent):
    return [each.text for each in agent.model.prompts[-1].messages if each.role == "tool"]


@pytest.mark.long
@pytest.mark.timeout(600)
async def test_evaluating_recorded_refunds_on_a_changed_prompt_pays_nothing_and_reports_those_that_changed(
    record,
):
    def order_in(prompt):
        return int(re.search(r"\d+", prompt.messages[0].text)[0])

    def pay(prompt):
        halved = "half" in prompt.instructions and order_in(prompt) % 5 == 0
        return call(refund, order=order_in(prompt), cents=250 if halved else 500)

    orders = range(sized(10, 100))
    agent = support(
        lambda prompt: call(look_up, order=order_in(prompt)), pay, prices=Prices(input=1, output=2)
    )
    recorded = await record(agent, *(f"Refund order {n}" for n in orders))
    assert len(ran) == 2 * len(orders)
    ran.clear()
    seen = []

    report = await outlast.evaluate(
        replace(agent, instructions="Refund half of a late claim."),
        [each.run_id for each in recorded],
        progress=lambda run, done, total: seen.append((done, total)),
    )

    assert ran == []
    assert [n for n in orders if report.runs[n].status != "same"] == list(orders[::5])
    assert report.runs[5].regressions == (
        'Dropped side effect: refund {"cents":500,"order":5}',
        'New side effect: refund {"cents":250,"order":5}',
    )
    assert (report.ok, report.counts["regressed"]) == (False, len(orders) // 5)
    assert seen == [(n + 1, len(orders)) for n in orders]
    for totals in (report.recorded, report.new):
        assert (totals.ok, totals.calls, totals.turns) == (len(orders), 2 * len(orders), 3 * len(orders))
    assert report.recorded.cost_usd == pytest.approx(sum(each.result.stats.cost_usd for each in recorded))
    assert report.spent_usd == pytest.approx(report.new.cost_usd)
    assert report.new.cost_usd > report.recorded.cost_usd > 0
    assert f"{recorded[5].run_id} regressed, done -> done: calls 2 -> 2, turns 3 -> 3, cost $" in str(report)


async def test_calls_get_their_recorded_results_whole_and_in_order(record):
    @tool(read_only=True)
    def export(what: str):
        if what == "nothing":
            raise outlast.ToolError("There is no such export.")
        return ["Here:", CHART, "That is all."] if what == "chart" else f"{'x' * 50_000}needle{'y' * 50_000}"

    tools, exports = [look_up, export, wait()], [call(export, what=w) for w in ("chart", "nothing", "log")]
    before = support(call(look_up, order=1), call(look_up, order=1), exports, tools=tools)
    [recorded] = await record(before, "Look")
    spelled = call(look_up, detail=False, order="1")
    after = support(spelled, spelled, exports, spelled, call("wait", seconds=86_400), tools=tools)

    def whole(old, new):
        return new.calls[4].result == old.calls[4].result and "needle" in new.calls[4].result

    [run] = (await outlast.evaluate(after, recorded, scorers=[whole])).runs

    assert results(after)[:4] == results(before)[:4]
    assert results(after)[5:] == ["Order 1, look 2.", "The wait is over."]
    assert (run.status, run.divergences, run.scores["whole"].passed) == ("changed", (), True)
    assert len(ran) == 2


def test_calls_match_whatever_the_order_of_keys_or_the_defaults_at_any_depth():
    class Address(BaseModel):
        city: str
        country: str = "NO"

    @tool
    def ship(to: Address, fast: bool = False): ...

    keys = CallKeys()
    keys.signatures["ship"] = ship.signature
    short = keys.of("ship", {"to": {"city": "Oslo"}})
    assert keys.of("ship", {"fast": False, "to": {"country": "NO", "city": "Oslo"}}) == short
    assert keys.of("ship", {"to": {"city": "Oslo"}, "fast": True}) != short


async def test_a_call_that_is_not_on_record_diverges_and_only_a_named_read_runs_live(record):
    class Redact:
        def on_result(self, ctx, call, text):
            return f"{text}!"

    [recorded] = await record(support(call(look_up, order=1), hooks=[Redact()]), "Look")
    agent = support(call(look_up, order=1), call(look_up, order=2), hooks=[Redact()])
    ran.clear()

    report = await outlast.evaluate(agent, [recorded])
    assert (report.ok, report.runs[0].status, ran) == (False, "diverged", [])
    assert results(agent) == ["Order 1, look 1.!", f"Error: {NOT_ON_RECORD}"]
    assert 'Not on record: look_up {"order":2}' in str(report)

    report = await outlast.evaluate(agent, [recorded], live=["look_up"])
    assert (report.ok, report.runs[0].divergences[0].live, ran) == (True, True, [("look_up", 2)])
    assert results(agent) == ["Order 1, look 1.!", "Order 2, look 1.!"]

    # A rule that asks about a live read has nobody to ask, and a wildcard never covers a side effect.
    policy = Policy(ask=["tool:look_up"], allow=["tool:refund"])
    report = await outlast.evaluate(
        support([call(look_up, order=3), call(refund, order=3)], policy=policy), [recorded], live="*"
    )
    assert (len(report.runs[0].divergences), ran) == (2, [("look_up", 2)])


async def test_no_tool_hook_workspace_or_check_of_any_agent_in_the_family_acts(record, tmp_path):
    closed = []

    def acting(name):
        return tool(lambda: ran.append(name), name=name)

    class Server(Toolset):
        name = "server"

        async def tools(self):
            return [acting("remote")]

        async def aclose(self):
            closed.append(self)

    class Billing:
        def on_call(self, ctx, call):
            ran.append("on_call")

        def on_end(self, ctx, result):
            ran.append("on_end")

    def clone(ctx):
        ran.append("clone")
        return tmp_path

    def built(ctx):
        ran.append("check")
        return (ctx.workspace / "out.txt").exists()

    allowed = Policy(allow=["tool:*", "write:**"])
    clerk = Agent(
        "clerk", model=ScriptedModel(call("file"), "Filed."), tools=[acting("file")], policy=allowed
    )
    billing = Agent(
        "billing",
        model=ScriptedModel("", "", call("charge"), "Charged."),
        tools=lambda ctx: [acting("charge"), Server()],
        policy=allowed,
        checks=[built],
    )
    agent = support(
        [call("remote"), call("write_file", path="out.txt", content="x"), call("clerk", task="File it")],
        call("transfer_to_billing"),
        tools=[files(), Server()],
        subagents=[clerk],
        handoffs=[billing],
        hooks=[Billing()],
        workspace=clone,
        policy=allowed,
    )
    [recorded] = await record(agent, "Do it all")
    assert {*ran} == {"clone", "remote", "file", "charge", "check", "on_call", "on_end"}
    ran.clear()
    closed.clear()
    (tmp_path / "out.txt").unlink()
    checks = [built, Command(f"touch {tmp_path / 'out.txt'}")]

    report = await outlast.evaluate(
        replace(agent, handoffs=[replace(billing, checks=checks)]), recorded, live="*"
    )

    assert (ran, list(tmp_path.iterdir()), agent.toolsets[0] in closed) == ([], [], True)
    [run] = report.runs
    assert (run.status, run.new.calls, run.new.turns) == ("same", 6, 6)
    assert [each.split('"')[1].split()[0] for each in run.not_judged] == ["built", "touch"]
    assert report.not_judged == ("The hook Billing.on_call was not run on what is on record.",)


async def test_a_toolset_stays_open_for_a_worker_in_the_same_process(env, shared_server):
    class Server(Toolset):
        name = "server"

        async def tools(self):
            return [look_up]

        async def aclose(self):
            ran.append("closed")

    agent = support(tools=[Server()])
    async with env.serve(agent) as runs:
        await (run := await runs.start(agent, "Hello")).result()
        assert ((await outlast.evaluate(agent, run)).ok, ran) == (True, [])
    assert ran == ["closed"]


async def test_a_new_write_or_a_denied_call_is_shown_in_an_unattended_run(record, tmp_path):
    def coder(*more):
        policy = Policy(allow=["write:**"], unattended=True)
        write = call("write_file", path="a", content="x")
        return support([write, *more], tools=[files(), refund], workspace=tmp_path, policy=policy)

    [recorded] = await record(coder(), "Write")
    today = coder(call("write_file", path="b", content="x"), call(refund, order=1))
    [run] = (await outlast.evaluate(today, recorded)).runs

    assert run.regressions == ('New side effect: write_file {"content":"x","path":"b"}',)
    assert run.changes == ('New denied call: refund {"order":1}',)
    assert [file.name for file in tmp_path.iterdir()] == ["a"]


async def test_requests_get_their_recorded_decisions(record):
    async def decide(request):
        if request.kind == "question":
            return await request.answer("The blue one.")
        if request.arguments["order"] == 1:
            return await request.approve(arguments={"order": 1, "cents": 100})
        return await request.deny("Too late.")

    script = [call("ask_user", question="Which?"), call(refund, order=1), call(refund, order=2)]
    tools = [refund, ask_user()]
    [recorded] = await record(before := support(*script, tools=tools), "Refund", decide=decide)
    ran.clear()

    two = Policy(approvers={"tool:refund": Approval("finance", 2)})
    report = await outlast.evaluate(after := support(*script, tools=tools, policy=two), recorded)
    assert (report.runs[0].status, results(after)) == ("same", results(before))
    assert "Refunded 100." in results(after)[1]

    script[0] = call("ask_user", question="Why?")
    lax = support(*script, tools=tools, policy=Policy(allow=["tool:refund"]))
    [run] = (await outlast.evaluate(lax, recorded)).runs
    assert run.regressions == tuple(f'No longer asks a person about: refund {{"order":{n}}}' for n in (1, 2))
    assert [each.tool for each in run.divergences] == ["ask_user", "refund", "refund"]
    assert (results(lax)[0], ran) == (NOT_ON_RECORD, [])


async def test_equal_calls_of_one_turn_each_get_their_own_decision(record):
    async def decide(request):
        return await (request.approve() if request.call == 1 else request.deny(f"Not {request.call}."))

    before, after = (support([call(refund, order=1)] * 5) for _ in "ab")
    report = await outlast.evaluate(after, await record(before, "Refund", decide=decide))
    assert (report.runs[0].status, results(after)) == ("same", results(before))


async def test_a_request_two_levels_down_is_decided_and_weaker_approvers_are_a_regression(record):
    def tree(**policy):
        payer = Agent("payer", model=ScriptedModel(call(refund, order=1), "Paid."), tools=[refund])
        desk = Agent("desk", model=ScriptedModel(call("payer", task="Pay."), "Paid."), subagents=[payer])
        return support(call("desk", task="Pay."), subagents=[desk], policy=Policy(**policy))

    async def decide(request):
        return await request.approve(by="payables", roles=["finance"])

    strict = tree(approvers={"tool:refund": Approval("finance", exclude="customer")})
    [run] = (await outlast.evaluate(tree(), await record(strict, "Refund", decide=decide))).runs
    was = '1 person with the role "finance" other than customer'
    assert run.regressions == (f'Needed {was}, and now needs anyone: refund {{"order":1}}',)


async def test_a_conversation_is_given_again_in_order(env, shared_server):
    held, steered = asyncio.Event(), asyncio.Event()

    async def look(prompt):
        held.set()
        await steered.wait()
        return call(look_up, order=1)

    def conversing(*script):
        return support(*script, instructions=lambda ctx: f"For {ctx.context}.")

    script = [look, "Which?", call(refund, order=1), "It waits.", "Paid."]
    async with env.serve(before := conversing(*script)) as runs:
        history = [{"role": "user", "text": "Hello."}]
        run = await runs.send(before, "Help.", id="chat", history=history, context="acme")
        await held.wait()
        await run.steer("Be brief.")
        await reaches(runs, run, "steer")
        steered.set()
        await run.result()
        run = await runs.send(before, "This one.", id="chat", attachments=[CHART], context="initech")
        request = await next_request(run)
        await (await runs.send(before, "Any news?", id="chat")).reply()
        await request.approve()
        await run.result()
        report = await outlast.evaluate(after := conversing(*script), run)
        hasty = await outlast.evaluate(conversing([call(refund, order=1)], "A.", "B.", "C."), run)

    def seen(agent):
        return [(each.instructions, [m.text for m in each.messages]) for each in agent.model.prompts]

    assert (report.runs[0].status, seen(after)) == ("same", seen(before))
    assert "where it waited for message 3" in hasty.runs[0].regressions[0]


async def test_checks_guards_typed_answers_and_scorers_judge_the_result(record):
    class Answer(BaseModel):
        cents: int

    class NoSecrets:
        def on_input(self, ctx, text):
            if text == "Blocked":
                raise Blocked("No.")
            return text

        def on_output(self, ctx, text):
            if "secret" in text:
                raise Blocked("It had a secret.")
            return text

    def agent(**answers):
        model = ScriptedModel(then=lambda prompt: answers.get(prompt.messages[0].text, '{"cents": 1}'))
        checks = [lambda ctx: ctx.output.cents > 0]
        return Agent("support", model=model, output=Answer, checks=checks, hooks=[NoSecrets()])

    def cents(old, new):
        return (new.result.output or {"cents": 0})["cents"]

    async def picky(old, new):
        return 1 / 0 if old.task == "Broken" else Verdict(passed=old.task != "Scored", reason="Curt.")

    recorded = await record(agent(), "Blocked", "Other", "Checked", "Guarded", "Scored", "Broken", "Down")
    today = agent(
        Other='{"cents": 3}', Checked='{"cents": 0}', Guarded="A secret", Down=ModelError("auth", "No key.")
    )
    report = await outlast.evaluate(today, recorded, scorers=[cents, picky])

    assert [run.status for run in report.runs] == ["same", "changed", *["regressed"] * 4, "skipped"]
    assert report.runs[6].not_judged == ("The model could not be called: No key.",)
    assert report.runs[1].changes == ('The answer was {"cents":1}, and is {"cents":3}',)
    assert [run.new.outcome for run in report.runs[2:4]] == ["check failed", "refused"]
    assert report.runs[4].regressions == ('The scorer "picky" failed. Curt.',)
    assert "ZeroDivisionError" in report.runs[5].regressions[0]
    assert report.scores == {"cents": pytest.approx(5 / 6), "picky": 0.8}


async def test_the_spending_limit_holds_across_parallel_runs_and_skipped_runs_are_no_pass(record):
    agent = support(call(look_up, order=1), prices=Prices(input=1000, output=1))
    [recorded] = await record(agent, "Look")
    limit = recorded.result.stats.cost_usd * 3

    report = await outlast.evaluate(agent, [recorded] * 8, max_usd=limit, parallel=2)

    assert 0 < report.spent_usd <= limit
    assert (report.ok, report.counts["regressed"], report.counts["same"] > 0) == (False, 0, True)
    assert report.counts["skipped"] >= 5
    assert "The spending limit of $" in report.runs[-1].not_judged[0]


async def test_bad_input_is_refused_before_anything_is_paid_and_partial_records_are_skipped(
    env, shared_server
):
    agent = support(call(refund, order=1))
    async with env.serve(agent) as runs:
        waiting, cancelled, interrupted = [await runs.start(agent, "Refund") for _ in "abc"]
        await next_request(waiting)
        await next_request(interrupted)
        for run in (cancelled, interrupted):
            await run.cancel()
            await run.result()
        assert (await (await runs.resume(interrupted.id, "Never mind.")).result()).ok
        unpriced = replace(agent, model=ScriptedModel(prices=None))
        for today, given, options, error in [
            (agent, [], {}, "no runs"),
            (agent, waiting, {"live": ["refund"]}, '"refund" cannot run live'),
            (agent, waiting, {"live": ["lookup"]}, "look_up"),
            (agent, waiting, {"max_usd": math.nan}, "above zero"),
            (agent, env.home / "none.json", {}, "Cannot read"),
            (unpriced, waiting, {}, "no known price"),
        ]:
            with pytest.raises(InvalidInput, match=error):
                await outlast.evaluate(today, given, **options)
        with pytest.raises(RunNotFound):
            await outlast.evaluate(agent, [waiting, "missing"])
        report = await outlast.evaluate(unpriced, [waiting, cancelled, interrupted], max_usd=math.inf)
    assert (report.ok, report.counts["skipped"]) == (False, 3)
    assert "has not ended" in report.runs[0].not_judged[0]
    assert "stopped by a person" in report.runs[1].not_judged[0]


async def test_a_saved_run_replays_with_no_model_and_fails_when_the_agent_would_act_otherwise(
    record, env, tmp_path
):
    class Limit:
        def on_call(self, ctx, call):
            raise Blocked("Over the limit.")

    clerk = Agent("clerk", model=ScriptedModel(call(refund, order=1), "Paid."), tools=[refund])
    [recorded] = await record(support(call("clerk", task="Pay"), subagents=[clerk]), "Refund")
    recorded.save(file := tmp_path / "refund.json")
    assert (Recording.load(file).entries, file.stat().st_mode & 0o077) == (recorded.entries, 0)
    ran.clear()

    def today(**changes):
        below = replace(clerk, **{"model": lambda ctx: 1 / 0, **changes})
        return Agent("support", model="openai:gpt-4o", tools=[look_up, refund], subagents=[below])

    assert (await env.replay(today(), file)).result.text == "Done."
    with pytest.raises(AssertionError, match=r'Dropped side effect: refund {"order":1}. It is denied now'):
        await env.replay(today(policy=Policy(deny=["tool:refund"])), file)
    with pytest.raises(AssertionError, match=r"Was ok, and is error: refund .* Over the limit"):
        await env.replay(today(hooks=[Limit()]), file, hooks=True)
    file.write_text("{}")
    with pytest.raises(InvalidInput, match="is not a saved run"):
        await env.replay(today(), file)
    assert ran == []
