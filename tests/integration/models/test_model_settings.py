import json
import traceback
from dataclasses import replace

import pytest

from integration.models.loopback import HELLO, turn
from outlast import Agent, InvalidInput
from outlast.models import Call, ModelError, ModelSettings, Prices, resolve


@pytest.mark.parametrize(
    ("model", "fields"),
    [
        ("openai:m", {"reasoning": {"effort": "low"}, "include": ["reasoning.encrypted_content"]}),
        ("openai-chat:m", {"reasoning_effort": "low"}),
        ("openrouter:m", {"reasoning": {"effort": "low"}, "reasoning_effort": None}),
        ("deepseek:m", {"thinking": {"type": "enabled"}}),
        ("anthropic:claude-opus-4-7", {"thinking": {"type": "adaptive"}, "output_config": {"effort": "low"}}),
        ("anthropic:claude-haiku-4-5", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
        ("anthropic:claude-sonnet-4-20250514", {"thinking": {"type": "enabled", "budget_tokens": 2048}}),
    ],
)
async def test_effort_is_asked_for_in_each_vendors_words(send, model, fields):
    wire, name = model.split(":")
    body = (await send(wire, HELLO, name=name, reasoning_effort="low")).body
    assert {key: body.get(key) for key in fields} == fields


async def test_an_older_claude_does_not_think_where_that_would_be_refused(send):
    settings = {"name": "claude-haiku-4-5", "reasoning_effort": "high"}
    amid = replace(HELLO, messages=[*HELLO.messages, *turn(Call(id="a", name="f", arguments="{}"))])
    for prompt in (amid, replace(HELLO, max_output_tokens=1000)):
        assert "thinking" not in (await send("anthropic", prompt, **settings)).body


async def test_temperature_headers_and_body_are_sent(send, wire):
    assert not {"temperature", "reasoning", "thinking"} & (await send(wire, HELLO)).body.keys()
    request = await send(wire, HELLO, temperature=0, headers={"User-Agent": " me\r\n"}, body={"seed": [1]})
    assert (request.body["temperature"], request.body["seed"], request.headers["user-agent"]) == (
        0,
        [1],
        "me",
    )


async def test_the_body_merges_objects_and_removes_nulls(send):
    extra = {"reasoning": {"summary": "auto"}, "include": None}
    body = (await send("openai", HELLO, reasoning_effort="low", body=extra)).body
    assert (body["reasoning"], "include" in body) == ({"effort": "low", "summary": "auto"}, False)


@pytest.mark.parametrize(
    "given",
    [
        {"headers": {"x": "hunter\r\nx: y"}},
        {"headers": {"x": "hunter…"}},
        {"headers": {"x: hunter": "y"}},
        {"headers": {"Content-Length": "1"}},
        {"headers": {"a": "hunter", "A": "2"}},
        {"headers": {"x": ""}},
        {"body": {"messages": "hunter"}},
        {"body": {"max_tokens": 1}},
        {"body": {"x": float("nan")}},
        {"body": {"x": {"hunter"}}},
        {"fallbacks": [7]},
        {"reasoning_effort": "hunter"},
        {"temperature": -1},
    ],
)
def test_bad_settings_are_refused_without_being_repeated(given):
    with pytest.raises(ValueError, match=next(iter(given))) as caught:
        ModelSettings(**given)
    assert "hunter" not in str(caught.value)


async def test_secrets_in_headers_and_body_are_in_no_repr_or_error(server, wire):
    settings = {"headers": {"x-auth": "Bearer hunter-one"}, "body": {"a": [{"key": 'hunter"two'}]}}
    server.answer(json.dumps(["hunter-one", settings]).encode(), status=400)
    with pytest.raises(ModelError) as caught:
        await server.ask(wire, **settings)
    agent = Agent("a", model=f"{wire}:m", settings=ModelSettings(**settings))
    assert "hunter" not in repr(agent) + repr(agent.models) + "".join(
        traceback.format_exception(caught.value)
    )


def test_a_fallback_inherits_from_its_own_provider_and_never_from_another():
    shared = {"max_output_tokens": 9, "reasoning_effort": "low"}
    own = {"base_url": "http://gateway/v1", "api_key_env": "K", "headers": {"a": "b"}, "body": {"c": 1}}
    given = resolve("groq:c", ModelSettings(fallbacks="groq:d"))
    settings = ModelSettings(
        **shared, **own, prices=Prices(input=1, output=1), fallbacks=["openai:b", "anthropic:b", given]
    )
    models = Agent("a", model="openai:a", settings=settings).models
    assert [model.name for model in models] == ["openai:a", "openai:b", "anthropic:b", "groq:c", "groq:d"]
    assert [model.settings for model in models[1:3]] == [
        ModelSettings(**shared, **own),
        ModelSettings(**shared),
    ]
    assert models[3] is given


def test_a_misspelt_fallback_is_refused_when_the_agent_is_made():
    with pytest.raises(InvalidInput, match='Did you mean "groq"'):
        Agent("a", model="openai:a", settings=ModelSettings(fallbacks=["grok:b"]))
