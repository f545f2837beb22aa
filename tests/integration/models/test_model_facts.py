"""Today's models get requests in the forms that they take."""

from dataclasses import replace

import pytest

from integration.models.loopback import HELLO, Heard, after, chunk, ending, saying, sse
from outlast.models import ModelError, ModelSettings, ToolSpec, resolve
from outlast.models.hosted import HostedModel
from outlast.models.vendors import VENDORS

SONNET, SOL = "claude-sonnet-5-5", "gpt-6.1-sol"
WITH_TOOLS = replace(HELLO, tools=[ToolSpec(name="f", description="", parameters={"type": "object"})])


def at(vendor, name, **settings):
    return resolve(name, ModelSettings(base_url=f"{vendor.url}/v1", **settings))


@pytest.mark.parametrize(
    ("name", "asked", "sent"),
    [
        (f"anthropic:{SONNET}", None, {"max_tokens": 128_000}),
        ("anthropic:claude-haiku-4-5", 128_000, {"max_tokens": 64_000}),
        ("deepseek:deepseek-flash", None, {"max_tokens": 393_216}),
        (f"openai-chat:{SOL}", 200_000, {"max_completion_tokens": 128_000}),
        (f"openrouter:openai/{SOL}", 9, {"max_tokens": 9}),
        (f"openai:{SOL}", None, {}),
    ],
)
async def test_the_output_limit_has_the_models_name_for_it_and_its_maximum(send, name, asked, sent):
    wire, name = name.split(":")
    body = (await send(wire, replace(HELLO, max_output_tokens=asked), name=name)).body
    assert {key: value for key, value in body.items() if key.startswith("max_")} == sent


@pytest.mark.parametrize(
    ("name", "settings", "replayed"),
    [
        (SONNET, {}, True),
        (SONNET, {"reasoning_effort": "high", "headers": {"Anthropic-Beta": "mine"}}, True),
        (SONNET, {"reasoning_effort": "none"}, False),
        (SONNET, {"body": {"thinking": {"type": "between_tools"}}}, False),
        ("claude-opus-5-5", {"reasoning_effort": "none"}, True),
    ],
)
async def test_a_thought_from_before_a_change_of_instructions_is_not_refused(
    vendor, name, settings, replayed
):
    model = at(vendor, f"anthropic:{name}", **settings)
    prompt = after(await model.complete(HELLO, Heard()))
    await model.complete(replace(prompt, instructions="Changed."), Heard())
    last = vendor.requests[-1]
    assert (vendor.invalid, b"signature" in last.raw) == ([], replayed)
    assert last.headers.get("anthropic-beta", "").startswith("mine,") is ("headers" in settings)


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        (f"anthropic:{SONNET}", "thinking", {"type": "between_tools"}),
        ("anthropic:claude-opus-4-8", "thinking", {"type": "disabled"}),
        ("anthropic:claude-opus-5-5", "output_config", {"effort": "low"}),
        (f"openai:{SOL}", "reasoning", {"effort": "low"}),
        ("openai:gpt-6-sol", "reasoning", {"effort": "none"}),
    ],
)
async def test_no_reasoning_is_asked_for_as_each_model_allows(send, name, field, value):
    wire, name = name.split(":")
    assert (await send(wire, HELLO, name=name, reasoning_effort="none")).body[field] == value


async def test_tools_that_chat_completions_refuses_go_to_responses(vendor):
    for _ in range(2):
        assert (await at(vendor, f"openai-chat:{SOL}").complete(WITH_TOOLS, Heard())).text == "Done."
    await at(vendor, "openai-chat:gpt-5.6", reasoning_effort="none").complete(WITH_TOOLS, Heard())
    paths = [request.path.rpartition("/")[2] for request in vendor.requests]
    assert paths == ["completions", "responses", "responses", "completions"]


async def test_openais_own_address_is_not_asked_first(vendor, monkeypatch):
    for name, value in vendor.env.items():
        monkeypatch.setenv(name, value)
    own = replace(VENDORS["openai-chat"], address=f"{vendor.url}/v1")
    await HostedModel(own, SOL, ModelSettings()).complete(WITH_TOOLS, Heard())
    assert [request.path for request in vendor.requests] == ["/v1/responses"]


async def test_instructions_that_would_not_be_cached_lead_the_input(send):
    body = (await send("openai", HELLO, name="gpt-6.2-sol")).body
    assert [(each["role"], each["content"]) for each in body["input"]] == [
        ("developer", "Be brief."),
        ("user", "Hello"),
    ]
    assert "instructions" not in body
    assert (await send("openai", HELLO, name=SOL)).body["instructions"] == "Be brief."


async def test_mistral_gets_no_tools_that_it_may_not_call(send):
    assert (
        not {"tools", "tool_choice"}
        & (await send("mistral", replace(WITH_TOOLS, forbid_tools=True))).body.keys()
    )


THOUGHT = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}


@pytest.mark.parametrize(
    ("name", "delta", "back"),
    [
        ("deepseek", {"reasoning_content": "hm"}, {"reasoning_content": "hm"}),
        ("deepseek", {}, {"reasoning_content": ""}),
        ("ollama", {"reasoning": "hm"}, {"reasoning": "hm"}),
        ("openai-chat", {"reasoning": "hm"}, {"reasoning": "hm"}),
        ("groq", {"reasoning": "hm"}, {}),
        ("mistral", {"content": [THOUGHT]}, {"content": [THOUGHT, {"type": "text", "text": "x"}]}),
    ],
)
async def test_the_reasoning_of_a_text_turn_goes_back_where_it_is_taken(server, send, name, delta, back):
    server.answer(sse(chunk(**delta)), saying(name, "x"))
    answer = (await send(name, after(await server.ask(name)))).body["messages"][2]
    assert answer == {"role": "assistant", "content": "x"} | back


@pytest.mark.parametrize("reason", ["PROHIBITED_CONTENT", "content_filter: PROHIBITED_CONTENT"])
async def test_geminis_prohibited_content_is_a_refusal(server, reason):
    server.answer(ending("gemini", reason))
    assert (await server.ask("gemini")).stop == "refusal"


@pytest.mark.parametrize(
    ("name", "current"),
    [("anthropic:claude-sonnet-4-5-20250929", SONNET), ("openai:gpt-5", SOL), ("openai:gpt-5.5", None)],
)
async def test_a_retired_model_is_called_so_with_a_current_name(server, name, current):
    server.answer(status=404)
    wire, name = name.split(":")
    with pytest.raises(ModelError) as caught:
        await server.ask(wire, name=name)
    assert str(caught.value).partition("retired. ")[2] == (
        f'A current one is "{current}".)' if current else ""
    )


@pytest.mark.parametrize("wire", ["openai", "openai-chat"])
async def test_a_reply_is_priced_at_the_tier_that_served_it(server, wire):
    model = server.model(wire, SOL, body={"service_tier": "priority"})
    server.answer(saying(wire, "x").replace(b'"usage"', b'"service_tier": "default", "usage"'))
    assert (await model.complete(HELLO, Heard())).prices.output == model.prices(1).output / 2


@pytest.mark.parametrize("wire", ["openai", "openai-chat"])
async def test_the_tier_that_an_account_defaults_to_is_priced_from_the_first_reply(server, wire):
    model = server.model(wire, SOL)
    usual = model.prices(1).output
    server.answer(saying(wire, "x").replace(b'"usage"', b'"service_tier": "priority", "usage"'))
    await model.complete(HELLO, Heard())
    assert model.prices(1).output == 2 * usual
