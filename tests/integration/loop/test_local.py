import outlast
from outlast import Agent, tool
from support import MODEL, call, next_request, say, turns


@tool
async def refund(cents: int) -> str:
    return f"Refunded {cents}."


async def test_a_waiting_run_goes_on_when_the_program_next_runs(model_server):
    model_server.respond = turns(call("refund", cents=5), say("Done."))
    agent = Agent("support", model=MODEL, tools=[refund])
    async with outlast.local(agent) as runs, outlast.local(agent) as beside:
        assert runs.task_queue != beside.task_queue
        await next_request(await runs.start(agent, "Refund.", id="one"))

    async with outlast.local(agent) as runs:
        run = await runs.get("one")
        async for request in run.requests():
            await request.approve(by="ada")
        assert (await run.result()).ok


def test_every_public_name_can_be_imported():
    assert [name for name in outlast.__all__ if not hasattr(outlast, name)] == []
