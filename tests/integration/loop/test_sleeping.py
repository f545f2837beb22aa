"""Tools that wait for a slow job."""

from outlast import Agent, NotReady, Policy, tool
from support import MODEL, call, calls, eventually, histories, reaches, say, turns


def job(polls, retry_in, **options):
    seen = []

    @tool(**options)
    async def job() -> str:
        seen.append(None)
        if len(seen) < polls:
            raise NotReady(retry_in=retry_in)
        return f"Ready after {len(seen)}."

    return job


async def test_a_tool_is_polled_across_rollovers_with_no_turn_or_model_call(serve, model_server, client):
    model_server.respond = turns(call("job"), say("Done."))
    runs = await serve(
        Agent("a", model=MODEL, tools=[job(8, 0.05, read_only=True, quick=True)]), rollover_events=20
    )

    run = await runs.start("a", "Wait.")
    result = await run.result()

    assert (result.ok, result.outcome.turns, result.outcome.tools_called) == (True, 2, 1)
    assert model_server.requests[1].tool_results == ["Ready after 8."]
    assert len(await histories(client, run.id)) > 2


async def test_wake_ends_a_long_sleep_and_a_cancel_ends_the_next(serve, model_server, client):
    model_server.respond = turns(call("job"), say("Done."))
    agent = Agent("a", model=MODEL, tools=[job(3, 86400, idempotent=True)], policy=Policy(allow=["tool:job"]))
    runs = await serve(agent)
    run = await runs.start("a", "Wait.")

    async def sleeping():
        return (await client.get_workflow_handle(run.id).query("status"))["state"] == "sleeping"

    await eventually(sleeping)
    assert (await run.status()).state == "sleeping"
    await run.wake()
    await reaches(runs, run, "sleep", 2)
    await run.cancel()

    assert (await run.result()).outcome.kind == "cancelled"


async def test_a_tool_that_must_not_repeat_cannot_wait(serve, model_server):
    model_server.respond = turns(calls(call("job")), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[job(2, 0.05)], policy=Policy(allow=["tool:job"])))
    await (await runs.start("a", "Wait.")).result()
    assert "only a read-only or idempotent tool" in model_server.requests[1].tool_results[0]
