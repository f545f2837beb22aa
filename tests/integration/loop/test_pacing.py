"""A worker's calls share a provider's rate limit, and no call lasts for ever."""

import asyncio
import contextlib
import time
from dataclasses import replace
from datetime import timedelta

import pytest

from outlast import Agent, ModelSettings
from outlast.middleware import Middleware
from outlast.models import ModelError, resolve
from outlast.testing import ScriptedModel
from support import MODEL, error, eventually, kinds, reaches, say
from support.rate_limits import token_bucket


async def test_runs_at_a_rate_limit_all_finish_with_few_refusals(serve, model_server):
    limit = token_bucket(10, 3)
    model_server.respond = lambda request: error(429, "Slow") if limit(time.monotonic()) else say("Done.")
    runs = await serve(Agent("a", model=MODEL))

    started = [await runs.start("a", "Go.") for _ in range(25)]
    results = await asyncio.gather(*(run.result() for run in started))

    assert [(each.ok, each.stats.usage_complete) for each in results] == [(True, True)] * 25
    assert model_server.count < 2 * 25


async def hold(runs, model_server, seconds, agent="a"):
    """After this, calls on the agent's key wait for so many seconds."""
    model_server.script(say("Done."), error(429, "Slow", headers={"retry-after": str(seconds)}), say("Done."))
    await (await runs.start(agent, "Go.")).result()
    refused = await runs.start(agent, "Go.")
    await reaches(runs, refused, "no_reply")
    await refused.cancel()


class Switch(Middleware):
    """Sends the calls of the stand-in to the real model."""

    async def call_model(self, call, proceed):
        return await proceed(replace(call, model=resolve(MODEL)) if call.model.name == "stand-in" else call)


async def test_a_waiting_call_is_cancelled_for_free_and_holds_up_no_other_key(
    serve, model_server, monkeypatch
):
    monkeypatch.setenv("TENANT_KEY", "sk-another-tenant")
    runs = await serve(
        Agent("a", model=MODEL),
        Agent("switched", model=ScriptedModel(name="stand-in")),
        Agent("tenant", model=MODEL, settings=ModelSettings(api_key_env="TENANT_KEY")),
        middleware=[Switch()],
    )
    await hold(runs, model_server, 60)
    waiting, switched = await runs.start("a", "Go."), await runs.start("switched", "Go.")
    await reaches(runs, switched, "model_call")

    assert (await (await runs.start("tenant", "Go.")).result()).ok

    for run in (waiting, switched):
        await run.cancel()
        result = await run.result()
        assert (result.outcome.kind, result.stats.usage_complete) == ("cancelled", True)
    assert (await kinds(runs, waiting, "model_call"), model_server.count) == ([], 3)


async def test_waiting_does_not_use_up_the_timeout(serve, model_server):
    switched = Agent("switched", model=ScriptedModel(name="stand-in"), settings=ModelSettings(timeout=1))
    runs = await serve(Agent("a", model=MODEL), switched, middleware=[Switch()])
    await hold(runs, model_server, 2)
    run = await runs.start("switched", "Go.")

    assert (await run.result()).ok
    assert await kinds(runs, run, "no_reply") == []


async def test_waiting_does_not_use_up_retry_for(serve):
    held, down = asyncio.Event(), ModelError("overloaded", "Down")
    tries = [down, down, "Done."]

    async def answer(prompt):
        match prompt.messages[0].text:
            case "Hold.":
                await eventually(lambda: len(tries) < 3)
                held.set()
                return ModelError("rate_limit", "Slow", transient=True, retry_after=timedelta(seconds=2))
            case _:
                line = tries.pop(0)
                await held.wait()
                return line

    model = ScriptedModel(answer)
    runs = await serve(Agent("a", model=model, settings=ModelSettings(retry_for=1.5)))
    holder, run = await runs.start("a", "Hold."), await runs.start("a", "Go.")

    assert (await run.result()).ok
    assert await kinds(runs, run, "stalled") == []
    await holder.cancel()


class Endless(ScriptedModel):
    """Its first call never returns."""

    def __init__(self, how):
        super().__init__("Done.")
        self.how, self.over = how, asyncio.Event()

    async def complete(self, prompt, stream):
        how, self.how = self.how, None
        while how and not self.over.is_set():
            if how == "trickles":
                stream.text("and ")
            with contextlib.suppress(*[asyncio.CancelledError] * (how == "ignores a cancel")):
                await asyncio.sleep(0.02)
        return await super().complete(prompt, stream)


@pytest.mark.parametrize("how", ["hangs", "trickles", "ignores a cancel"])
async def test_a_call_that_never_ends_times_out_and_is_tried_again(serve, how):
    model = Endless(how)
    runs = await serve(Agent("a", model=model, settings=ModelSettings(timeout=0.3)))
    run = await runs.start("a", "Go.")

    result = await run.result()
    model.over.set()

    assert (result.text, result.stats.usage_complete) == ("Done.", False)
    assert "took more than 0.3 s" in (await kinds(runs, run, "no_reply"))[0].error.message
