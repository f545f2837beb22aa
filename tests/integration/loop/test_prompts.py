"""`prompt(turn)` gives what was sent: made again from the record, each request has the very same bytes."""

import functools
from unittest.mock import Mock

import pytest
import sqlalchemy as sa
from pydantic import BaseModel

from outlast import Agent, Budget, InvalidInput, Media, ModelSettings, Policy, Store, tool
from outlast.activities.model import recording
from outlast.activities.runtime.versions import version_of
from outlast.cli.agents.agent_file import AgentFile
from outlast.core.log.prompts import RecordedPrompt, turn_served
from outlast.models import connections, resolve
from outlast.store import HealthQuery, schema
from outlast.store.errors import DamagedRecord
from outlast.testing import ScriptedModel
from support import MODEL, call, error, kinds, next_request, reaches, say, turns

CLAUDE, GPT = "anthropic:claude-sonnet-5-5", "openai:gpt-6.1-sol"
KEY = "sk-tenant-0123456789abcdef"


@tool(read_only=True)
def read(page: int = 0, size: int = 10) -> str:
    """Read one page of the company's handbook, which is named by the number that the handbook gave it."""
    return f"Page {page}. ".ljust(size, "é")


@tool
def refund() -> str:
    return "Refunded."


async def sent_again(runs, run, model_server):
    """The run's prompts, once each has made the request that the mock received for it."""
    await run.result()
    claims, received, prompts, seen = await kinds(runs, run, "model_call"), [*model_server.requests], [], []
    model_server.script(say("Again."))
    async with connections():
        for claim, request in zip(claims, received, strict=True):
            if claim.purpose == "summary":
                continue
            seen.append(turn := turn_served(claim))
            found = await run.prompt(turn, attempt=seen.count(turn))
            prompts.append(prompt := RecordedPrompt.model_validate_json(found.model_dump_json()))
            settings = prompt.settings.model_dump(include={"temperature", "reasoning_effort", "body"})
            await resolve(prompt.model, ModelSettings(**settings)).complete(prompt.as_prompt(), Mock())
            assert model_server.requests[-1].raw == request.raw, claim
    assert (await runs.store.verify(run.id)).ok
    return prompts


def stored(runs, run):
    with runs.store.database.connect() as connection:
        return list(connection.scalars(sa.select(schema.blobs.c.data).filter_by(run_id=run.id)))


@pytest.mark.parametrize("model", [MODEL, CLAUDE, GPT])
async def test_prompts_hold_through_search_hooks_a_deploy_and_a_hand_off(
    serve, model_server, model, patient_deciders
):
    class Masking:
        def on_input(self, ctx, text):
            return text.replace("4111", "****")

        def on_result(self, ctx, call, text):
            return text.upper()

    class Answer(BaseModel):
        total: int

    def support(version, **more):
        many = [read.replace(name=f"read_{n}") for n in range(90)]
        guided = refund.replace(instructions="Refund with care.")
        return Agent(
            "support",
            model=model,
            version=version,
            instructions=lambda ctx: f"Serve {ctx.context['tenant']} as {version}.",
            tools=[*many, guided, read.replace(name="hidden")],
            keep_loaded=["refund", "hidden"],
            policy=Policy(deny=["tool:hidden"]),
            hooks=[Masking()],
            handoffs=[Agent("billing", model=MODEL, instructions="Bill.", tools=[read], output=Answer)],
            output=Answer,
            **more,
        )

    model_server.script(
        call("find_tools", query="read_7"),
        call("read_7"),
        call("refund"),
        call("transfer_to_billing"),
        say("Not JSON."),
        say('{"total": 3}'),
    )
    runs = await serve(support("1"))
    run = await runs.start(
        "support",
        "Card 4111.",
        context={"tenant": "acme"},
        history=[{"role": "assistant", "text": "Welcome."}],
        attachments=[Media(data=b"A note.", name="note.txt")],
    )
    await next_request(run)
    settings = ModelSettings(max_output_tokens=900, reasoning_effort="low", body={"service_tier": "auto"})
    runs = await serve(support("2", settings=settings))
    run = await runs.get(run.id)
    await (await next_request(run)).approve()

    prompts = await sent_again(runs, run, model_server)

    assert [each.agent for each in prompts] == ["support"] * 4 + ["billing"] * 2
    assert [each.instructions.split("\n")[0] for each in prompts[2:5]] == [
        "Serve acme as 1.",
        "Serve acme as 2.",
        "Bill.",
    ]
    assert "REFUND WITH CARE." in prompts[0].instructions
    assert [each.tools[-1].name for each in prompts[:2]] == ["find_tools", "read_7"]
    assert "hidden" not in [each.name for each in prompts[0].tools]
    assert [each.changed for each in await run.turns()][:4] == [
        (),
        ("tools",),
        (),
        ("instructions", "settings"),
    ]
    receipt, (one, two, three) = await run.receipt(), dict.fromkeys(each.version for each in prompts)
    assert (one[:2], two[:2]) == ("1+", "2+")
    assert (receipt.versions, receipt.models) == (
        [one, two, f"billing@{three}"],
        [*dict.fromkeys([model, MODEL])],
    )
    assert (await runs.store.verify(receipt)).ok


async def test_prompts_hold_through_compactions_and_a_squeezed_forced_answer(serve, model_server):
    pages = iter(range(99))

    def respond(request):
        reads = request.body.get("tools") and not request.tools_forbidden
        return call("read", page=next(pages), size=1500) if reads else say("In short.")

    model_server.respond = respond
    runs = await serve(Agent("a", model=MODEL, tools=[read], context_window=2500, budget=Budget(turns=14)))
    run = await runs.start("a", "Go.")
    prompts = await sent_again(runs, run, model_server)

    assert any(each.summarised for each in await kinds(runs, run, "compaction"))
    assert [(each.turn, each.forced) for each in prompts[-2:]] == [(14, False), (15, True)]
    figures = await run.turns()
    assert sum(each.cost_usd for each in figures) == pytest.approx((await run.summary()).cost_usd)
    for first in range(1, 16):
        assert await runs.store.turns(run.id, first, first) == [figures[first - 1]]

    model_server.requests.clear()
    model_server.respond = turns(call("read", size=12_000))
    runs = await serve(Agent("a", model=MODEL, tools=[read], budget=Budget(tokens=4000)))
    run = await runs.start("a", "Go.")
    await sent_again(runs, run, model_server)
    assert (await kinds(runs, run, "model_call"))[-1].squeeze


async def test_prompts_hold_through_retries_a_fallback_and_a_deferred_call(serve, model_server, task_queue):
    busy = error(503, "Busy.", headers={"retry-after": "0.01"})
    model_server.script(busy, busy, busy, call("refund"), say("It waits."), say("Done."))
    settings = ModelSettings(fallbacks=[CLAUDE], temperature=0.5)
    runs = await serve(Agent("a", model=MODEL, tools=[refund], settings=settings))
    run = await runs.send("a", "Refund it.", id=task_queue)
    request = await next_request(run)
    await runs.send("a", "Any news?", id=task_queue)
    await reaches(runs, run, "answered")
    await request.approve()

    prompts = await sent_again(runs, run, model_server)

    assert [(each.model, each.settings.temperature) for each in prompts[2:4]] == [
        (MODEL, 0.5),
        (CLAUDE, None),
    ]
    assert await run.prompt(1) == prompts[3]
    assert "No result yet" in prompts[4].messages[2].text
    assert (await run.summary()).models == [MODEL, CLAUDE]
    for turn, attempt, said in ((0, None, "from 1 to 3"), (4, None, "from 1 to 3"), (1, 5, "from 1 to 4")):
        with pytest.raises(InvalidInput, match=said):
            await run.prompt(turn, attempt=attempt)


async def test_each_value_is_stored_once_with_no_secret_and_goes_where_its_run_goes(
    serve, model_server, store_url, monkeypatch, request
):
    monkeypatch.setenv("SHOP_TOKEN", "shop-0123456789")
    hashed, statements = Mock(wraps=recording.digest), []
    monkeypatch.setattr(recording, "digest", hashed)
    settings = ModelSettings(
        api_key=KEY,
        headers={"x-team": "header-0123456789"},
        body={"seed": 7, "tier": "flex", "pin": "body-0123456789", "auth": {"key": "short"}},
    )
    instructions = f"Use shop-0123456789, {KEY} and https://ana:hunter22x@example.com."
    model_server.respond = turns(call("read"), call("read", page=1), say("Done."))
    store = Store(store_url, keys="store-key-0123456789")
    runs = await serve(
        Agent("a", model=MODEL, instructions=instructions, tools=[read], settings=settings), store=store
    )

    def note(connection, cursor, statement, *rest):
        statements.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    request.addfinalizer(lambda: sa.event.remove(sa.Engine, "before_cursor_execute", note))
    run = await runs.start("a", "Go.")
    await run.result()

    assert (
        hashed.call_count,
        sum(schema.blobs.name in each and "CREATE" not in each for each in statements),
    ) == (3, 3)
    prompt = await run.prompt(3)
    assert prompt.settings.body == {"seed": 7, "tier": "flex", "pin": "[hidden]", "auth": "[hidden]"}
    assert "is [hidden] here" in prompt.notes[0]
    assert [each for each in stored(runs, run) if b"0123456789" in each or b"hunter22x" in each] == []
    with store.database.connect() as connection:
        raw = connection.exec_driver_sql(f"SELECT data FROM {schema.blobs.name}").scalars()
        assert [b"handbook" in bytes(each) for each in raw] == [False] * 3

    fork = await runs.fork(run.id, "Again.", turn=2)
    await fork.result()
    first = await run.prompt(1)
    assert (await fork.prompt(1), len(stored(runs, fork))) == (first, 3)

    with store.database.connect() as connection:
        key = (await kinds(runs, run, "model_call"))[0].setup.tools
        connection.execute(schema.blobs.delete().filter_by(run_id=fork.id, digest=key))
        connection.commit()
    assert "The tools that entry" in (await store.verify(fork.id)).problem
    with pytest.raises(DamagedRecord):
        await fork.prompt(1)
    await runs.erase([run.id, fork.id])
    assert stored(runs, run) == stored(runs, fork) == []


def test_a_version_follows_the_code_and_not_the_caller_the_model_or_the_key(tmp_path):
    def greet(tenant, ctx):
        return f"Serve {tenant}."

    def version(**given):
        return version_of(Agent("a", **{"model": MODEL, "instructions": "Help.", "tools": [read], **given}))

    same = [version(), version(model=CLAUDE), version(settings=ModelSettings(api_key=KEY))]
    tenants = [version(instructions=functools.partial(greet, name)) for name in ("acme", "globex")]
    others = [
        version(instructions="Help!"),
        version(instructions=lambda ctx: "Help."),
        version(tools=[read.replace(name="peek")]),
        version(settings=ModelSettings(temperature=0)),
        version(settings=ModelSettings(max_output_tokens=9)),
        version(output=int),
    ]

    assert len({*same}) == len({*tenants}) == 1
    assert len({same[0], tenants[0], *others}) == 8
    assert version(version="2.1") == f"2.1+{same[0]}"
    assert version_of(AgentFile(name="a", model=MODEL, version="3").build(tmp_path)).startswith("3+")
    for bad in (2, "", "a, b"):
        with pytest.raises(InvalidInput, match="as its version"):
            version(version=bad)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_lists_and_health_name_every_model_and_compare_versions(serve, model_server, patient_deciders):
    def agent(version, model):
        return Agent("a", model=model, version=version, tools=[refund], instructions=f"Be {version}.")

    async def health(**wanted):
        found = await runs.store.health(HealthQuery(by=["version", "model"], **wanted))
        return {(each.version, each.model): each.runs for each in found}

    model_server.respond = lambda request: (
        call("refund") if "Refund." in request.task and not request.turn else say("Done.")
    )
    runs = await serve(agent("v1", MODEL))
    old, both = await runs.start("a", "Go."), await runs.start("a", "Refund.")
    await old.result()
    await next_request(both)
    runs = await serve(agent("v10", CLAUDE))
    await (await next_request(both := await runs.get(both.id))).approve()
    await both.result()
    await (fork := await runs.fork(old.id, "Again.")).result()

    listed = {info.run_id: (info.models, info.versions) for info in await runs.list()}
    one, ten = listed[both.id][1]
    assert listed == {
        old.id: ((MODEL,), (one,)),
        both.id: ((MODEL, CLAUDE), (one, ten)),
        fork.id: ((CLAUDE,), (ten,)),
    }
    mixed = {(f"{one}, {ten}", f"{MODEL}, {CLAUDE}"): 1}
    assert await health() == {(one, MODEL): 1, (ten, CLAUDE): 1, **mixed}
    for wanted in ({"version": "v1"}, {"version": one}, {"version": one[3:]}, {"model": MODEL}):
        assert await health(**wanted) == {(one, MODEL): 1, **mixed}
    assert await health(version="V1") == await health(model=MODEL[:-1]) == {}


async def test_instructions_with_half_a_character_still_run(serve):
    runs = await serve(Agent("a", model=ScriptedModel("Hi."), instructions=lambda ctx: "Be kind \ud83d"))
    run = await runs.start("a", "Hi.")

    assert (await run.result()).ok
    assert (await run.prompt(1)).instructions.startswith("Be kind \ufffd")
