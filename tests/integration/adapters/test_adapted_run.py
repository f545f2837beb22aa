from integration.adapters.clouds import SECRET, bedrock, ending, opening, thinking_and_call
from outlast import Agent, Budget, Policy
from support import kinds, next_request


async def test_a_run_on_bedrock_asks_for_a_frameworks_approval_and_goes_on_with_another_worker(
    load, server, serve
):
    ai, adapter, made = load("pydantic_ai"), load("outlast.adapters.pydantic_ai"), []

    def orders(ctx: ai.RunContext[str], n: int) -> str:
        made.append((ctx.deps, n))
        return "A kettle."

    def agent():
        return Agent(
            "shop",
            model=adapter.model(bedrock(load, server.url)),
            tools=[
                adapter.tools(ai.Tool(orders, requires_approval=True), deps=lambda ctx: ctx.context["user"])
            ],
            policy=Policy(allow=["tool:orders"]),
            budget=Budget(usd=5),
        )

    server.answer(thinking_and_call(bedrock), ending(bedrock))
    runs = await serve(agent())
    run = await runs.start("shop", "What did I order?", context={"user": "ana"})
    request = await next_request(run)
    assert (request.reason, made) == ('the definition of "orders" requires approval', [])

    server.answer(opening(bedrock, "A kettle."), ending(bedrock))
    await request.approve()
    assert ((await run.result()).outcome.text, made) == ("A kettle.", [("ana", 1)])

    # A new worker has only the store to take the signed reasoning from.
    runs = await serve(agent())
    await (await runs.resume(run.id, "Thank you.")).result()
    assert [b"c2lnbmVk" in each.raw for each in server.requests] == [False, True, True]
    assert [entry.cost_usd > 0 for entry in await kinds(runs, run, "reply")] == [True] * 3
    assert SECRET not in repr(await runs.store.entries(run.id))
