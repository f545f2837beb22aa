"""The runs that a release is saved with. Between them they write every kind of entry and take every step."""

import re

from compatibility.agents import PHOTO, WIRES, shipped, shipping
from outlast import Budget, Policy
from support import call, calls, error, eventually, next_request, reaches, say

DONE = say("Done.")


class Stage:
    """Starts runs, and answers for their models. `receipts` keeps those of segments that were resumed."""

    def __init__(self, runs):
        self.runs, self.scripts, self.receipts = runs, {}, []

    def task(self, name, *replies):
        """The text of a task that the model answers with these replies in order. The last one repeats."""
        self.scripts[name] = list(replies)
        return f"Do task <{name}>."

    def respond(self, request):
        if request.tools_forbidden:
            return say("Forced.")
        if not request.tool_names:
            return say("PASS. This stands for a review, a judgement or a summary.")
        said = str([message for message in request.messages if message["role"] == "user"])
        waiting = self.scripts[re.findall(r"Do task <([\w-]+)>", said)[-1]]
        return waiting.pop(0) if len(waiting) > 1 else waiting[0]

    async def start(self, name, *replies, agent="clerk", **options):
        return await self.runs.start(agent, self.task(name, *replies), id=name, **options)

    async def finish(self, name, *replies, outcome="done", **options):
        return await ends(await self.start(name, *replies, **options), outcome)

    async def resume(self, run, task=None, **options):
        self.receipts.append(await run.receipt())
        return await self.runs.resume(run.id, task, **options)

    async def leave(self, run, state):
        """Wait until the store and the workflow agree that the run is in this state."""

        async def there():
            status = await self.runs.client.get_workflow_handle(run.id).query("status")
            return status["state"] == (await run.info()).state == state

        await eventually(there)


async def ends(run, outcome="done"):
    result = await run.result()
    assert result.outcome.kind == outcome, result
    return run


async def each_wire(stage):
    work = calls(call("look"), call("report"), call("broken"), call("unknown"), text="Let me see.")
    for wire in WIRES:
        options = {"images": [PHOTO], "labels": {"wire": wire}, "context": {"tenant": 7}}
        await stage.finish(wire, work, call("web"), say("All seen."), agent=wire, **options)


async def compacted(stage):
    await stage.finish("thinned", *(call("page", n=n) for n in range(14)), DONE, agent="reader")
    plan = call("todo", steps=[{"text": "Reach the last page"}])
    pages = (call("page", n=n, size=300, note="n" * 1500) for n in range(14))
    await stage.finish("summarised", plan, *pages, DONE, agent="reader")
    too_large = error(400, "Too many tokens.", code="context_length_exceeded")
    await stage.finish("overflowed", call("page", n=1, size=20_000), too_large, DONE)


async def resumed_and_forked(stage):
    options = {"budget": Budget(turns=2), "outcome": "budget_exhausted"}
    run = await stage.finish("resumed", call("look"), call("page", n=1), **options)
    await ends(await stage.resume(run, stage.task("more", call("page", n=2), DONE), budget=Budget(turns=5)))
    await ends(await stage.runs.fork(run.id, stage.task("other", call("web"), DONE), turn=1, id="forked"))


async def conversation(stage):
    async def send(text):
        return await stage.runs.send("clerk", text, id="conversation", by="ada")

    run = await send(stage.task("conversation", call("ask_user", question="Which?"), say("Hello."), DONE))
    question = await next_request(run)
    await send("And be brief.")
    await reaches(stage.runs, run, "steer")
    await question.answer("The first.", by="ada")
    await ends(run)
    await ends(await send("Thank you."))


async def decided(stage):
    run = await stage.start("edited", calls(call("look"), call("pay", cents=900)), call("pay"), DONE)
    request = await next_request(run)
    await run.pause(by="ada", reason="Checking.")
    await run.steer("Be brief.")
    await stage.runs.client.get_workflow_handle(run.id).signal("decide", "malformed")
    assert (await request.approve(by="ada", arguments={"cents": 500}, remember=["tool:pay"])).accepted
    await run.unpause()
    await ends(run)

    run = await stage.start("planned", call("propose_plan", plan="Pay."), call("pay"), DONE, agent="planner")
    await (await next_request(run)).approve()
    await (await next_request(run)).deny("Too dear.", by="ada")
    await ends(run)
    await stage.finish("expired", call("pay"), DONE, policy=Policy(request_timeout=0.2))


async def left_open(stage):
    await stage.leave(await stage.start("waiting", call("pay"), DONE), "waiting")
    await stage.leave(await stage.start("sleeping", call("job")), "sleeping")
    await stage.leave(await stage.start("recovery", call("charge"), DONE), "waiting")
    run = await stage.start("paused", call("pay"), DONE)
    request = await next_request(run)
    await run.pause()
    await request.approve()
    await stage.leave(run, "paused")


async def trees(stage):
    reading = call("clerk", task=stage.task("read", call("web"), DONE))
    paying = call("clerk", task=stage.task("pay", call("pay"), call("page", n=1), DONE))
    run = await stage.start("tree", calls(reading, paying), DONE, agent="lead")
    request = await next_request(run)
    await reaches(stage.runs, run, "join")
    await request.approve()
    await ends(run)

    paying = call("clerk", task=stage.task("wait", call("pay"), DONE))
    run = await stage.start("tree-waiting", paying, DONE, agent="lead")
    await stage.leave(await stage.runs.get((await next_request(run)).run_id), "waiting")


async def workspaces(stage):
    """On PostgreSQL these take their steps on the host's own task queue."""
    write = call("write_file", path="out.txt", content="hello")
    await stage.finish("sealed", say("Done already."), write, DONE, agent="builder")
    await stage.finish("breached", write, call("tamper"), DONE, agent="builder")


async def large(stage):
    await stage.finish("long-result", call("page", n=1, size=60_000), DONE)
    task = stage.task("large-input", DONE) + " Padding." * 8000
    await ends(await stage.runs.start("clerk", task, id="large-input"))


async def judged(stage):
    await stage.finish("typed", say("Oslo."), say('{"name": "Oslo", "people": 700000}'), agent="typed")
    begun, claimed = (
        call("todo", steps=[{"text": "Run the tests", "status": s}]) for s in ("pending", "done")
    )
    many = calls(*(call("page", n=n, size=10) for n in range(6)))
    await stage.finish("guarded", begun, many, claimed, DONE, agent="guarded")
    await stage.finish("stuck", call("look"), outcome="stuck")


async def limits_and_failures(stage):
    pages = (call("page", n=n) for n in range(40))
    await stage.finish("usd-budget", *pages, budget=Budget(usd=0.03), outcome="budget_exhausted")
    await stage.finish("deadline", call("pay"), budget=Budget(deadline=2), outcome="budget_exhausted")
    busy = error(429, "Slow down", headers={"retry-after": "0.1"})
    await stage.finish("retried", busy, say("Broken off", cut=True), DONE)
    await stage.finish("failed", error(401, "No"), outcome="failed")


async def cancelled(stage):
    run = await stage.start("woken", call("job"))
    await reaches(stage.runs, run, "sleep")
    await run.wake()
    await reaches(stage.runs, run, "sleep", 2)
    await run.cancel(by="ada", reason="Too slow.")
    await ends(run, "cancelled")

    run = await stage.start("cancelled-in-temporal", say("Half", hang=True))
    await reaches(stage.runs, run, "model_call")
    await stage.runs.client.get_workflow_handle(run.id).cancel()
    await ends(run, "cancelled")


async def late_result(stage):
    shipping.clear()
    shipped.clear()
    run = await stage.start("late", call("ship"), DONE)
    await eventually(shipping.is_set)
    await run.cancel()
    await ends(run, "cancelled")
    shipped.set()
    await reaches(stage.runs, run, "late_result")
    run = await stage.resume(run)
    await (await next_request(run)).completed("It arrived.")
    await ends(run)


async def notified(stage):
    """This one needs a worker with a webhook."""
    run = await stage.start("notified", call("pay"), DONE)
    await (await next_request(run)).approve()
    await ends(run)


STORIES = (
    each_wire,
    compacted,
    resumed_and_forked,
    conversation,
    decided,
    left_open,
    trees,
    workspaces,
    large,
    judged,
    limits_and_failures,
    cancelled,
    late_result,
)
