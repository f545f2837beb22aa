import json
import traceback
from dataclasses import replace

import pytest

from integration.models.loopback import HELLO, turn
from outlast import Agent
from outlast.models import Call, ModelError, ModelSettings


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


async def test_secrets_in_headers_and_body_are_in_no_repr_or_error(server, wire):
    settings = {"headers": {"x-auth": "Bearer hunter-one"}, "body": {"a": [{"key": 'hunter"two'}]}}
    server.answer(json.dumps(["hunter-one", settings]).encode(), status=400)
    with pytest.raises(ModelError) as caught:
        await server.ask(wire, **settings)
    agent = Agent("a", model=f"{wire}:m", settings=ModelSettings(**settings))
    assert "hunter" not in repr(agent) + repr(agent.models) + "".join(
        traceback.format_exception(caught.value)
    )
