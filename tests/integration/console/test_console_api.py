"""The API over real runs."""

import asyncio
import json
from datetime import UTC, datetime
from urllib.parse import quote

from outlast import Agent, Approval, Budget, Policy, tool
from outlast.store import projection, schema
from support import MODEL, call, calls, error, eventually, next_request, outlast, say, turns


@tool
async def pay(note: str) -> str:
    return f"Paid {note}"


@tool(read_only=True)
async def look() -> str:
    return "x" * 200_000


CLERK = Agent("clerk", model=MODEL, tools=[pay, look], budget=Budget(turns=9, usd=5))


async def shows(http, path, status):
    async def has_status():
        return (found := (await http.get(path)).json())["info"]["status"] == status and found

    return await eventually(has_status)


async def test_an_edited_approval_is_signed_and_a_second_approver_hears_who_won(serve, console, model_server):
    model_server.respond = turns(call("pay", note="n" * 20_000), call("look"), say("Done."))
    runs, ana = await serve(CLERK), console.http(console.approver)
    run_id = "a/entries?b=%2F#é ✓"
    path = f"/api/runs/{quote(run_id, safe='')}"
    started = await ana.post("/api/runs", json={"agent": "clerk", "task": "Pay. " * 100, "id": run_id})
    assert (started.status_code, started.json()) == (201, {"run_id": run_id})
    await next_request(run := await runs.get(run_id))

    inbox = (await ana.get("/api/inbox")).json()
    [asked], waiting = inbox["requests"], await shows(ana, path, "waiting")
    assert (inbox["total"], asked["root_id"], asked["truncated"]) == (1, run_id, True)
    assert (asked["decisions"], asked["suggested_rules"]) == (["approve", "deny"], ["tool:pay"])
    assert (waiting["task"], waiting["used"]["turns"]) == ("Pay. " * 100, 1)
    assert [each | {"queued": None} for each in waiting["requests"]] == [asked | {"queued": None}]
    assert waiting["used"]["usd"] > 0
    assert (await ana.get(f"{path}/receipt")).status_code == 409
    request = f"/api/requests/{quote(asked['request_id'], safe='')}"
    assert (await ana.get(request)).json()["arguments"] == {"note": "n" * 20_000}
    for bad in (
        {"decision": "approve", "by": "eve"},
        {"decision": "approve", "roles": ["finance"]},
        {"decision": "retry"},
        {"decision": "approve", "remember": ["x"]},
    ):
        assert (await ana.post(f"{request}/decision", json=bad)).status_code == 422

    streamed = asyncio.create_task(ana.get(f"{path}/events"))
    won = await ana.post(f"{request}/decision", json={"decision": "approve", "arguments": {"note": "less"}})
    lost = await console.http(console.second_approver).post(f"{request}/decision", json={"decision": "deny"})
    assert won.json()["accepted"]
    assert lost.json() == {"accepted": False, "reason": "ana has already approved this request."}
    assert (await ana.get(request)).json()["decided"].items() >= {("by", "ana"), ("via", "console")}

    events = [json.loads(line[5:]) for line in (await streamed).text.split("\n") if line.startswith("data:")]
    assert "".join(each["text"] for each in events if each["kind"] == "text") == "Done."
    assert [each["kind"] for each in events[-2:]] == ["ended", "end"]
    paid, looked = (await ana.get(f"{path}/entries?kind=result")).json()["entries"]
    assert (paid["text"], paid["capped"], len(looked["text"]), looked["capped"]) == (
        "Paid less",
        False,
        4000,
        True,
    )
    assert (await ana.get(f"{path}/entries/{looked['seq']}")).json()["text"] == "x" * 200_000
    assert (looked["display"]["word"], looked["display"]["code"]) == ("result", looked["text"])
    assert (await ana.get(f"{path}/entries/{looked['seq']}")).json()["display"]["code"] == "x" * 200_000
    last = (await ana.get(f"{path}/entries?limit=3")).json()
    rest = (await ana.get(f"{path}/entries?before={last['entries'][0]['seq']}")).json()
    assert (last["more"], rest["more"]) == (True, False)
    assert rest["entries"] + last["entries"] == [each for each in events if "seq" in each]
    assert [each["seq"] for each in (await ana.get(f"{path}/entries?after=2&limit=2")).json()["entries"]] == [
        3,
        4,
    ]
    assert [point["turn"] for point in (await ana.get(f"{path}/series")).json()["points"]] == [1, 2, 3]
    assert (await ana.get(f"{path}/verify")).json()["ok"]
    assert (await ana.get(f"{path}/receipt")).json() == (await run.receipt()).model_dump(mode="json")
    assert (await ana.get("/api/health?period=day")).json()["groups"][0]["outcomes"]["done"] == 1


async def test_a_run_is_steered_paused_cancelled_resumed_and_forked(serve, console, model_server):
    model_server.respond = turns(call("pay", note="1"), say("Done."))
    runs, ana = await serve(CLERK), console.http(console.approver)
    await next_request(run := await runs.start("clerk", "Pay.", id="r"))
    assert (await ana.post("/api/runs/r/resume")).status_code == 409
    assert (await ana.get("/api/runs/r")).json()["info"]["actions"] == [
        "messages",
        "steer",
        "pause",
        "cancel",
        "fork",
    ]
    assert (await ana.post("/api/runs/r/paws")).status_code == 422
    await ana.post("/api/runs/r/steer", json={"text": "Hurry."})
    for signal in ("pause", "unpause", "cancel"):
        assert (await ana.post(f"/api/runs/r/{signal}", json={"reason": "Why not."})).status_code == 200
        await eventually(
            lambda signal=signal: runs.store.entries("r", kinds=[signal.replace("cancel", "stop")])
        )
    await run.result()
    signals = await runs.store.entries("r", kinds=["steer", "pause", "unpause", "stop"])
    assert [(each.by, each.via) for each in signals] == [("ana", "console")] * 4
    assert (await ana.post("/api/runs/r/pause")).status_code == 409

    await ana.post("/api/runs/r/resume", json={"task": "Go on.", "budget": {"turns": 3}})
    resumed = await shows(ana, "/api/runs/r", "done")
    assert (resumed["info"]["turns"], resumed["used"]["turns"], resumed["budget"]["turns"]) == (2, 1, 3)
    assert resumed["info"]["actions"] == ["messages", "resume", "fork"]
    assert resumed["result_display"]["word"] == "done, not checked"
    assert (await ana.post("/api/runs/r/fork", json={"id": "..", "task": "Again."})).status_code == 201
    assert (await shows(ana, "/api/runs/-?id=..", "done"))["info"]["run_id"] == ".."


async def test_the_status_tells_retrying_from_no_worker_and_terminated(serve, console, model_server, client):
    ana = console.http(console.approver)
    await console.store.announce({"clerk": False})
    await ana.post("/api/runs", json={"agent": "clerk", "task": "Pay. " * 200, "id": "status"})
    queued = await shows(ana, "/api/runs/status", "no_worker")
    assert "No worker polls" in queued["info"]["why"]
    assert (queued["task"], len(queued["info"]["task"]) <= 300) == ("Pay. " * 200, True)
    model_server.respond = lambda _: error(503, "Overloaded.")
    await serve(CLERK)
    assert "Overloaded." in (await shows(ana, "/api/runs/status", "retrying"))["info"]["why"]
    await client.get_workflow_handle("status").terminate()
    assert (await shows(ana, "/api/runs/status", "failed"))["result"]["outcome"]["error"][
        "kind"
    ] == "terminated"


async def test_a_sub_agents_request_shows_under_its_root(serve, console, model_server):
    model_server.script(call("clerk", task="Pay for me."), call("pay", note="1"))
    runs = await serve(Agent("lead", model=MODEL, subagents=[CLERK], policy=Policy(allow=["tool:clerk"])))
    request = await next_request(run := await runs.start("lead", "Delegate.", labels={"tenant": "acme"}))
    acme = console.http(console.acme)

    [asked] = (await acme.get("/api/inbox")).json()["requests"]
    root, child = [(await acme.get(f"/api/runs/{each}")).json() for each in (run.id, request.run_id)]
    assert (asked["root_id"], asked["agent"], asked["task"], asked["asking_agent"]) == (
        run.id,
        "lead",
        "Delegate.",
        "clerk",
    )
    assert [each["run_id"] for each in root["tree"]] == [run.id, request.run_id]
    assert root["used"]["tokens"] > child["used"]["tokens"] > 0
    assert child["info"]["actions"] == ["steer", "pause", "cancel"]
    assert (await console.http(console.globex).get(f"/api/runs/{request.run_id}")).status_code == 404


async def test_without_temporal_runs_of_one_instant_are_paged_and_nothing_changes(serve, open_console):
    async def nothing():
        return None

    console, store, now = await open_console(find=nothing), (await serve(CLERK)).store, datetime.now(UTC)
    rows = [projection.queued_row(f"r {n:02}", started_at=now) for n in range(25)]
    await store.database.write(lambda c: c.execute(schema.runs.insert(), rows))
    ana, seen, cursor = console.http(console.approver), [], ""
    while cursor is not None:
        page = (await ana.get("/api/runs", params={"limit": 7, "cursor": cursor})).json()
        seen, cursor = seen + [each["run_id"] for each in page["runs"]], page["next"]

    assert (seen, page["temporal_up"]) == ([row["run_id"] for row in reversed(rows)], False)
    assert (await ana.get("/api/runs/r%2001")).json()["info"]["worker"] is None
    refused = await ana.post("/api/runs/r%2001/cancel")
    assert (refused.status_code, "Temporal" in refused.json()["error"]) == (503, True)
    for query in ("cursor=zz", "limit=0", "label=x", "state=odd"):
        answer = await ana.get(f"/api/runs?{query}")
        assert (answer.status_code, list(answer.json())) == (422, ["error"])


async def test_the_inbox_is_paged_oldest_first(serve, console, model_server, temporal_server):
    model_server.respond = turns(call("pay", note="1"))
    runs, vic = await serve(CLERK), console.http(console.viewer)
    asked = [(await next_request(await runs.start("clerk", "Pay."))).id for _ in range(3)]
    first = (await vic.get("/api/inbox?limit=2")).json()
    second = (await vic.get("/api/inbox", params={"cursor": first["next"]})).json()
    assert [each["request_id"] for each in first["requests"] + second["requests"]] == asked
    assert (first["total"], second["next"]) == (3, None)
    listed = await asyncio.to_thread(outlast, "inbox", "--limit", "2")
    assert [each in listed.stdout for each in (*asked, "3 requests")] == [True, True, False, True]


async def test_a_turns_requests_are_paged_in_call_order_and_mine_leaves_out_the_rest(
    serve, console, model_server, monkeypatch
):
    @tool(ask_if=lambda _, n: Approval(role="finance" if n % 2 else "legal", count=2))
    async def sign(n: int) -> None: ...

    monkeypatch.setattr("outlast.console.inbox._BATCH", 4)
    model_server.respond = turns(calls(*(call("sign", n=n) for n in range(9))))
    runs, ana = await serve(Agent("a", model=MODEL, tools=[sign])), console.http(console.approver)
    await next_request(await runs.start("a", "Sign."))

    async def listed(http, **query):
        seen, cursor = [], ""
        while cursor is not None:
            page = (await http.get("/api/inbox", params={"limit": 2, "cursor": cursor, **query})).json()
            seen, cursor = seen + [each["arguments"]["n"] for each in page["requests"]], page["next"]
        assert page["total"] == len(seen)
        return seen

    assert await listed(ana) == list(range(9))
    assert await listed(ana, mine=True) == [1, 3, 5, 7]
    legal, finance = (await ana.get("/api/inbox?limit=2")).json()["requests"]
    for request, counts in ((legal, False), (finance, True)):
        ack = await ana.post(f"/api/requests/{request['request_id']}/decision", json={"decision": "approve"})
        assert (ack.json()["accepted"], request["waits_for_me"]) == (counts, counts)
    assert await listed(ana, mine=True) == [3, 5, 7]
    assert await listed(console.http(console.second_approver), mine=True) == [1, 3, 5, 7]
    assert await listed(console.http(console.viewer), mine=True) == []


async def test_what_python_queued_shows_until_a_worker_settles_it(serve, console, model_server, monkeypatch):
    model_server.respond = turns(call("pay", note="1"), say("Done."))
    runs, ana = await serve(CLERK), console.http(console.approver)
    request = await next_request(run := await runs.start("clerk", "Pay.", id="waits"))
    ended = await runs.start("clerk", "Pay.", id="ended")
    await (await next_request(ended)).approve()
    await ended.result()
    await run.steer("Heard already.", by="cy")
    await eventually(lambda: runs.store.entries(run.id, kinds=["steer"]))

    async def queued(path):
        found = (await ana.get(f"/api/{path}")).json()["queued"]
        return found and [(each["signal"], each["by"]) for each in found]

    async def settled(path):
        return await queued(path) == []

    await eventually(lambda: settled("runs/waits"))
    await serve.stop()
    monkeypatch.setattr("outlast.client.connection._ANSWER_SECONDS", 0.2)
    await run.pause(by="cy")
    assert (await request.deny(by="cy")).queued
    await run.cancel(by="di")
    await runs.resume("ended", "Again.")

    async def all_show():
        return await queued("runs/waits") == [("pause", "cy"), ("decide", "cy"), ("cancel", "di")]

    await eventually(all_show)
    assert await queued(f"requests/{request.id}") == [("decide", "cy"), ("cancel", "di")]
    assert await queued("runs/ended") == [("resume", None)]
    assert (await ana.post("/api/runs/ended/resume", json={"task": "Mine."})).status_code == 409
    await serve(CLERK)
    for path in ("runs/waits", "runs/ended", f"requests/{request.id}"):
        await eventually(lambda path=path: settled(path))


async def test_a_bad_body_is_explained_in_sentences(console):
    answer = await console.http(console.approver).post("/api/runs", json={"task": 1})
    assert answer.json() == {"error": '"task" is not valid. It should be text. "agent" is missing.'}


async def test_a_search_stops_when_its_caller_leaves(console, monkeypatch):
    began, stopped = [], []

    async def endless(*_, **__):
        began.append(True)
        try:
            await asyncio.Event().wait()
        finally:
            stopped.append(True)

    monkeypatch.setattr("outlast.store.Store.runs", endless)
    asking = asyncio.create_task(console.http(console.approver).get("/api/runs?search=rare"))
    await eventually(lambda: began)
    asking.cancel()
    await eventually(lambda: stopped)
