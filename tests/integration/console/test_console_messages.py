"""A conversation through the console's API."""

from outlast import Agent, tool
from support import MODEL, call, next_request, reaches, say

NOTES = [{"name": "notes.txt", "data": "Tm90ZXM="}]


@tool
async def pay() -> str:
    return "Paid."


async def test_messages_start_join_and_resume_a_run_within_a_tokens_limits(
    console, serve, model_server, task_queue
):
    model_server.respond = lambda asked: call("pay") if asked.last_text == "Pay." else say("Yes.")
    runs = await serve(Agent("clerk", model=MODEL, tools=[pay], subagents=["clerk"]))
    ana, acme, globex = map(console.http, (console.approver, console.acme, console.globex))

    sent = (await acme.post("/api/messages", json={"agent": "clerk", "text": "Pay."})).json()
    run, path = await runs.get(sent["run_id"]), f"/api/runs/{sent['run_id']}/messages"
    await next_request(run)
    (started,) = await runs.store.entries(run.id, kinds=["started"])
    assert (started.message_id, started.budget.turns) == (sent["message_id"], 7)
    assert started.labels == started.context == {"tenant": "acme"}

    for _ in range(2):
        await acme.post(path, json={"text": "There?", "message_id": "m2", "attachments": NOTES})
    await reaches(runs, run, "answered")
    page = (await acme.get(path, params={"limit": 2})).json()
    assert [(each["text"], each["by"]) for each in page["messages"]] == [("There?", "acme"), ("Yes.", None)]
    assert page["messages"][0]["attachments"][0]["data"] == NOTES[0]["data"]
    page = (await acme.get(path, params={"before": page["next"]})).json()
    assert [(each["text"], each["by"], page["next"]) for each in page["messages"]] == [("Pay.", "acme", None)]
    entries = (await acme.get(f"/api/runs/{run.id}/entries")).text
    assert ("notes.txt, text/plain, 5 bytes" in entries, NOTES[0]["data"] in entries) == (True, False)

    new = {"agent": "clerk", "text": "Hi."}
    for who, to, body, status in (
        (acme, "/api/messages", {**new, "id": run.id}, 403),
        (acme, "/api/messages", {**new, "id": "unused"}, 403),
        (acme, "/api/messages", {**new, "labels": {"team": "x"}}, 403),
        (globex, "/api/messages", new, 403),
        (globex, path, {"text": "Hi."}, 404),
        (acme, path, {"text": "Hi.", "context": "other"}, 403),
        (acme, path, {"text": "Hi.", "budget": {"turns": 9}}, 403),
        (acme, path, {"text": "Hi.", "labels": {"kind": "x"}}, 422),
        (acme, path, {"text": " "}, 422),
        (acme, path, {"text": "Hi.", "attachments": [{"data": "AAAA"}]}, 422),
        (ana, "/api/messages", {**new, "id": run.id, "labels": {"tenant": "globex"}}, 422),
    ):
        assert (await who.post(to, json=body)).status_code == status, body

    theirs = {**new, "id": task_queue, "labels": {"tenant": "acme"}, "context": "set by ana"}
    await ana.post("/api/messages", json=theirs)
    await (other := await runs.get(task_queue)).result()
    await acme.post(f"/api/runs/{task_queue}/messages", json={"text": "Again."})
    resumed = (await reaches(runs, other, "started", 2))[1]
    assert (resumed.context, resumed.by) == ("set by ana", "acme")

    model_server.respond = lambda asked: (
        call("clerk", task="Pay.") if asked.last_text == "Hi." else call("pay")
    )
    below = (await next_request(await runs.start("clerk", "Hi."))).run_id
    refused = await ana.post("/api/messages", json={**new, "id": below})
    assert "Send to its root" in refused.json()["error"]
