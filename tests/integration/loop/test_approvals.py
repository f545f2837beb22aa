"""The life of a request."""

import asyncio

from outlast import Agent, Policy, Rule, tool
from outlast.toolkit import ask_user, files
from support import MODEL, call, calls, histories, kinds, next_request, reaches, say, turns


def writer(folder, **options):
    return Agent("a", model=MODEL, tools=[files()], workspace=folder, **options)


def write(path):
    return call("write_file", path=path, content="new\n")


def refunds(ledger, **options):
    @tool(**options)
    async def refund(cents: int) -> str:
        ledger.append(cents)
        return "Refunded."

    return refund


async def test_a_bad_edit_is_refused_and_a_good_one_runs_with_both_versions_on_record(
    serve, model_server, tmp_path
):
    model_server.respond = turns(write("a.txt"), say("Done."))
    runs = await serve(writer(tmp_path, policy=Policy(deny=["write:locked/**"])))
    run = await runs.start("a", "Write.")
    request = await next_request(run)

    for path, why in [
        ("locked/a", "denies"),
        (".ENV.local", "secrets"),
        ("../a", "outside"),
        (7, "not valid"),
    ]:
        ack = await request.approve(arguments={"path": path, "content": "x"})
        assert (ack.accepted, why in ack.reason) == (False, True), ack
    assert [each.id for each in await runs.inbox()] == [request.id]
    edit = {"path": "b.txt", "content": "edited\n"}
    assert (await request.approve(by="ada", arguments=edit)).accepted
    await (await next_request(run)).approve(by="ada")
    await run.result()

    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"b.txt": "edited\n"}
    assert "A person edited" in model_server.requests[1].tool_results[0]
    ((made,), (decided, _)) = await run.tool_calls(), await kinds(runs, run, "decision")
    assert (made.arguments["path"], made.edited_arguments, decided.by, decided.via) == (
        "a.txt",
        edit,
        "ada",
        "python",
    )


async def test_of_two_deciders_one_wins_and_a_third_after_expiry_is_told(serve, model_server):
    ledger = []
    model_server.respond = turns(call("refund", cents=1), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[refunds(ledger)]))
    raced = await runs.start("a", "Refund.")
    request = await next_request(raced)
    expiring = await runs.start("a", "Refund.", policy=Policy(request_timeout=0.5))

    acks = await asyncio.gather(request.approve(by="ada"), request.approve(by="bo"))
    assert (await raced.result()).ok
    assert (await expiring.result()).ok
    (asked,) = await kinds(runs, expiring, "request")
    late = await expiring.decide(asked.request.request_id, "approve", by="cy")

    (lost,) = [ack for ack in acks if not ack.accepted]
    assert lost.reason == f"{(await raced.tool_calls())[0].by} has already approved this request."
    assert (late.accepted, "expired" in late.reason, ledger) == (False, True, [1])
    assert [(each.decision, each.status) for each in await expiring.tool_calls()] == [("expired", "denied")]


async def test_a_remembered_rule_stops_the_asking_and_never_beats_a_deny(
    serve, model_server, client, tmp_path
):
    later = calls(write("src/c"), write("src/locked"), write("src/.git/config"))
    model_server.respond = turns(calls(write("src/a"), write("src/b")), later, say("Done."))
    agent = writer(tmp_path, policy=Policy(ask=["write:src/**"], deny=["write:src/locked"]))
    runs = await serve(agent, rollover_events=12)
    run = await runs.start("a", "Write.")
    request = await next_request(run)

    assert "must allow" in (await request.approve(remember=["write:docs/**"])).reason
    await run.pause()
    assert (await request.approve(remember=["write:src/**"])).accepted
    runs = await serve(agent, rollover_events=12)
    await run.unpause()
    result = await run.result()

    assert [each.status for each in await run.tool_calls()] == ["ok", "ok", "ok", "denied", "denied"]
    assert result.remembered == [Rule(act="write", pattern="src/**", effect="allow")]
    assert len(await kinds(runs, run, "request")) == 2
    assert len(await histories(client, run.id)) > 1


async def test_ask_if_decides_and_a_remembered_rule_does_not_silence_it(serve, model_server):
    ledger = []
    refund = refunds(ledger, ask_if=lambda ctx, cents: 100 // cents < 1)
    model_server.respond = turns(*(call("refund", cents=c) for c in ("5", 500, 600, 0)), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[refund]))
    run = await runs.start("a", "Refund.")

    asked = []
    async for request in run.requests():
        asked.append(request.arguments["cents"])
        assert (await request.approve(remember=["tool:refund"])).accepted

    assert (asked, ledger) == ([500, 600], [5, 500, 600])
    assert "ZeroDivisionError" in (await kinds(runs, run, "result"))[-1].text


async def test_a_callers_policy_narrows_and_never_widens(serve, model_server, tmp_path):
    model_server.respond = turns(calls(*map(write, ("a/1", "b/1", "c/1", "d/1"))), write("b/2"), say("Done."))
    runs = await serve(writer(tmp_path, policy=Policy(allow=["write:a/**", "write:b/**", "write:c/**"])))
    run = await runs.start(
        "a", "Write.", policy=Policy(allow=["write:**"], ask=["write:b/**"], deny=["write:c/**"])
    )

    asked = []
    async for request in run.requests():
        asked.append(request.arguments["path"])
        await (request.approve(remember=["write:b/**"]) if asked[-1][0] == "b" else request.deny())

    assert sorted(asked) == ["b/1", "b/2", "d/1"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


async def test_an_unattended_run_denies_at_once_and_says_why(serve, model_server, tmp_path):
    model_server.respond = turns(calls(write("a"), call("ask_user", question="May I?")), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[files(), ask_user()], workspace=tmp_path))

    await (await runs.start("a", "Write.", policy=Policy(unattended=True))).result()

    assert ["unattended" in text for text in model_server.requests[1].tool_results] == [True, True]


async def test_paths_that_leave_the_workspace_or_are_guarded_are_refused_whatever_is_allowed(
    serve, model_server, tmp_path
):
    inside, outside = tmp_path / "in", tmp_path / "out"
    for folder in (inside / ".git", outside):
        folder.mkdir(parents=True)
    for secret in (outside / "kept", inside / ".ENV.local"):
        secret.write_text("hunter2")
    (inside / "link").symlink_to(outside)
    reads = [
        call("read_file", path=str(path))
        for path in ("../out/kept", outside / "kept", "link/kept", ".ENV.local")
    ]
    looks = [call("list_files"), call("search_files", pattern="hunter")]
    model_server.script(calls(*reads, write("link/new"), write(".git/config"), *looks), say("Done."))
    runs = await serve(writer(inside, policy=Policy(allow=["read:**", "write:**"])))

    run = await runs.start("a", "Look.")
    await run.result()

    assert [each.status for each in await run.tool_calls()] == ["denied"] * 6 + ["ok"] * 2
    assert not any("hunter2" in text or ".ENV" in text for text in model_server.requests[1].tool_results[-2:])
    assert [path.name for path in outside.iterdir()] == ["kept"]


async def test_a_symlink_swapped_during_the_wait_is_refused(serve, model_server, tmp_path):
    inside, outside = tmp_path / "in", tmp_path / "out"
    for folder in (inside / "other", outside):
        folder.mkdir(parents=True)
    model_server.respond = turns(calls(write("a/file"), write("b/file")), say("Done."))
    runs = await serve(writer(inside))
    run = await runs.start("a", "Write.")
    await next_request(run)

    (inside / "a").symlink_to(outside)
    (inside / "b").symlink_to(inside / "other")
    async for request in run.requests():
        await request.approve()

    assert [each.status for each in await run.tool_calls()] == ["denied", "denied"]
    assert list(tmp_path.rglob("file")) == []


async def test_a_deny_rule_deployed_while_a_request_waits_holds(serve, model_server, tmp_path):
    model_server.respond = turns(write("a"), say("Done."))
    run = await (await serve(writer(tmp_path))).start("a", "Write.")
    request = await next_request(run)

    await serve(writer(tmp_path, policy=Policy(deny=["write:a"])))
    await request.approve()
    await run.result()

    assert ((await run.tool_calls())[0].status, list(tmp_path.iterdir())) == ("denied", [])


async def test_a_question_gets_its_answer(serve, model_server):
    model_server.respond = turns(call("ask_user", question="Which colour?"), say("Done."))
    run = await (await serve(Agent("a", model=MODEL, tools=[ask_user()]))).start("a", "Paint.")
    request = await next_request(run)

    assert (request.kind, request.text) == ("question", "Which colour?")
    assert [ack.accepted for ack in (await request.approve(), await request.answer(" "))] == [False, False]
    assert (await request.answer("Blue.")).accepted
    assert (await run.result()).outcome.tools_called == 1
    assert model_server.requests[1].tool_results == ["Blue."]


async def test_only_reads_run_until_a_plan_is_approved(serve, model_server, tmp_path):
    script = [
        calls(call("list_files"), write("early")),
        say("I will write two."),
        call("propose_plan", plan="One."),
    ]
    model_server.respond = turns(*script, write("late"), say("Done."))
    runs = await serve(writer(tmp_path, plan_first=True, policy=Policy(allow=["write:**"])))
    run = await runs.start("a", "Write.")

    plans = []
    async for request in run.requests():
        plans.append((request.kind, request.text))
        await (request.revise("Only one.") if len(plans) == 1 else request.approve())

    assert plans == [("plan", "I will write two."), ("plan", "One.")]
    assert "Only one." in model_server.requests[2].tool_results[-1]
    assert [path.name for path in tmp_path.iterdir()] == ["late"]


async def test_a_denied_plan_leaves_the_model_to_finish_with_reads_alone(serve, model_server, tmp_path):
    model_server.respond = turns(say("My plan."), write("a"), say("I changed nothing."))
    run = await (await serve(writer(tmp_path, plan_first=True, policy=Policy(allow=["write:**"])))).start(
        "a", "Go."
    )
    await (await next_request(run)).deny()
    assert ((await run.result()).text, list(tmp_path.iterdir())) == ("I changed nothing.", [])


async def test_each_run_gets_its_own_prepared_workspace(serve, model_server, tmp_path):
    def checkout(ctx):
        (folder := tmp_path / ctx.context["tenant"]).mkdir(exist_ok=True)
        return folder

    model_server.respond = turns(write("a"), say("Done."))
    runs = await serve(writer(checkout, policy=Policy(allow=["write:**"])))
    started = [
        await runs.start("a", "Write.", context=context) for context in ({"tenant": "x"}, {"tenant": "y"}, {})
    ]
    results = [await run.result() for run in started]

    assert sorted(path.parent.name for path in tmp_path.rglob("a")) == ["x", "y"]
    assert "KeyError" in results[2].outcome.error.message
    await reaches(runs, started[0], "prepared")
