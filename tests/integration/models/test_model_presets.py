import re
from dataclasses import replace

import pytest

from integration.models.loopback import HELLO, PICTURE, after, chunk, ending, saying, sse, turn
from outlast.models import Call, ModelError, ModelSettings, ResultMessage, UserMessage, resolve
from outlast.models.endpoint import locate
from outlast.models.vendors import VENDORS

ADDRESSES = {
    "openrouter": "https://openrouter.ai/api/v1",
    "groq": "https://api.groq.com/openai/v1",
    "deepseek": "https://api.deepseek.com",
    "mistral": "https://api.mistral.ai/v1",
    "gemini": "https://generativelanguage.googleapis.com/v1beta/openai",
    "ollama": "http://localhost:11434/v1",
}
FOREIGN = replace(
    HELLO,
    messages=[*HELLO.messages, *turn(*(Call(id=f"toolu_{n}", name="f", arguments="{}") for n in range(2)))],
)


@pytest.mark.parametrize("name", ADDRESSES)
async def test_a_preset_has_its_own_address_and_variables(server, send, monkeypatch, name):
    monkeypatch.setenv("OPENAI_API_KEY", "not-theirs")
    monkeypatch.setenv(f"{name.upper()}_API_KEY", "theirs")
    usual = ADDRESSES[name]
    for given in (None, "/".join(usual.split("/")[:3])):
        assert locate(VENDORS[name], ModelSettings(base_url=given)).url == f"{usual}/chat/completions"
    monkeypatch.setenv(f"{name.upper()}_BASE_URL", f"{server.url}/v9")
    request = await send(name, HELLO, base_url=None, max_output_tokens=7)
    assert (request.target, request.headers["authorization"]) == ("/v9/chat/completions", "Bearer theirs")
    assert (request.body["max_tokens"], "stream_options" in request.body) == (7, name != "mistral")


@pytest.mark.parametrize(
    ("name", "taken"),
    [
        ("openrouter", {"reasoning_details"}),
        ("deepseek", {"reasoning_content"}),
        ("gemini", {"extra_content"}),
        ("groq", set()),
        ("mistral", set()),
        ("ollama", set()),
    ],
)
async def test_a_vendor_gets_back_only_the_reasoning_that_it_takes(server, send, name, taken):
    thoughts = {"reasoning_content": "hm", "reasoning_details": [{"data": "d"}], "extra_content": {"a": 1}}
    server.answer(sse(chunk(**thoughts, tool_calls=[{"id": "a", "function": {"name": "f"}}])), ending(name))
    answer = (await send(name, after(await server.ask(name)))).body["messages"][2]
    assert {key: answer[key] for key in thoughts if key in answer} == {key: thoughts[key] for key in taken}


async def test_another_vendors_calls_get_the_stand_ins_that_gemini_and_deepseek_demand(send):
    first, second = (await send("gemini", FOREIGN)).body["messages"][2]["tool_calls"]
    assert first["extra_content"]["google"]["thought_signature"] == "skip_thought_signature_validator"
    assert "extra_content" not in second
    assert (await send("deepseek", FOREIGN)).body["messages"][2]["reasoning_content"] == ""


@pytest.mark.parametrize("last", [[UserMessage(text="More.")], []])
async def test_mistral_gets_ids_of_nine_characters_and_no_user_just_after_a_result(send, last):
    *before, result = FOREIGN.messages
    result = ResultMessage(call_id=result.call_id, text="x", images=() if last else (PICTURE,))
    messages = (await send("mistral", replace(HELLO, messages=[*before, result, *last]))).body["messages"]
    ids = [call["id"] for call in messages[2]["tool_calls"]]
    assert ids == [message["tool_call_id"] for message in messages[3:5]]
    assert all(re.fullmatch(r"[A-Za-z0-9]{9}", each) for each in ids)
    assert [message["role"] for message in messages[4:]] == ["tool", "assistant", "user"]


async def test_openrouter_marks_the_cache_for_anthropics_models_alone(send):
    messages = (await send("openrouter", FOREIGN, name="anthropic/claude")).body["messages"]
    assert [n for n, each in enumerate(messages) if "cache_control" in str(each)] == [0, 1, 4]
    assert b"cache_control" not in (await send("openrouter", FOREIGN, name="openai/gpt")).raw


async def test_openrouter_gets_reasoning_back_only_for_the_maker_of_it(server, send):
    server.answer(sse(chunk(content="x", reasoning_details=[{"data": "sealed"}])), ending("openrouter"))
    prompt = after(await server.ask("openrouter", name="google/a"))
    assert b"sealed" in (await send("openrouter", prompt, name="google/b")).raw
    assert b"sealed" not in (await send("openrouter", prompt, name="anthropic/a")).raw


async def test_ollama_needs_no_key_and_borrows_no_price():
    assert locate(VENDORS["ollama"], ModelSettings()).headers == {}
    assert resolve("ollama:gpt-4o").prices(1) is None


async def test_a_prompt_that_ollama_cut_is_an_overflow(server):
    server.answer(
        sse({"choices": [], "usage": {"prompt_tokens": 4096}}),
        saying("ollama", "x").partition(b'data: {"choices": [],')[0],
    )
    assert (await server.ask("ollama", replace(HELLO, instructions="a " * 4000))).text == "x"
    with pytest.raises(ModelError, match="OLLAMA_CONTEXT_LENGTH") as caught:
        await server.ask("ollama", replace(HELLO, instructions="a " * 5000))
    assert (caught.value.kind, caught.value.window) == ("context_overflow", 4096)


@pytest.mark.parametrize(
    ("name", "index", "finish"), [("gemini", {}, "stop"), ("ollama", {"index": 0}, "tool_calls")]
)
async def test_whole_calls_to_one_tool_in_a_stream_stay_apart(server, name, index, finish):
    made = [
        {**index, "id": f"c{n}" if index else "", "function": {"name": "f", "arguments": f'{{"n":{n}}}'}}
        for n in range(2)
    ]
    server.answer(sse(*(chunk(tool_calls=[call]) for call in made)), ending(name, finish))
    reply = await server.ask(name)
    assert (reply.stop, [call.arguments for call in reply.calls]) == ("tool_use", ['{"n":0}', '{"n":1}'])
