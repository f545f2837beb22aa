"""Pydantic AI's models, over real HTTP."""

import asyncio
import base64
import traceback
from dataclasses import replace
from datetime import timedelta

import pytest

from integration.adapters.calling import GIF
from integration.adapters.clouds import (
    CLAUDE,
    SECRET,
    azure,
    bedrock,
    ending,
    frame,
    opening,
    refuse,
    thinking_and_call,
    vertex,
)
from integration.models.loopback import HELLO, Heard, after, sse, turn
from outlast import Agent, InvalidInput, Media
from outlast.models import (
    AssistantMessage,
    Call,
    ModelError,
    ModelSettings,
    Prices,
    ResultMessage,
    ToolSpec,
    UserMessage,
)
from support import eventually

TOOLS = [
    ToolSpec(name="orders", description="Lists orders.", parameters={"type": "object", "properties": {}})
]
ANSWER = {"type": "object", "properties": {"total": {"type": "integer"}}, "required": ["total"]}
PDF = Media(data=b"%PDF-1.7 report", name="report.pdf")

every_cloud = pytest.mark.parametrize("cloud", [bedrock, vertex, azure])


@pytest.fixture
def adapt(load):
    return load("outlast.adapters.pydantic_ai").model


@pytest.fixture
def model(adapt, load, server, cloud):
    server.answer(opening(cloud, "Hel", "lo"), ending(cloud))
    return adapt(cloud(load, server.url))


async def failure(model, prompt=HELLO):
    with pytest.raises(ModelError) as caught:
        await model.complete(prompt, Heard())
    return caught.value


async def sent_for(model, server, prompt):
    await model.complete(prompt, Heard())
    return server.requests[-1].raw


@every_cloud
async def test_a_reply_streams_with_its_usage_price_and_reason_for_stopping(model, server, cloud):
    reply = await model.complete(HELLO, heard := Heard())
    assert (heard.begun, heard.deltas, reply.text, reply.stop, reply.echo) == (
        1,
        ["Hel", "lo"],
        "Hello",
        "end",
        None,
    )
    usage = reply.usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (100, 60, 5)
    assert (usage.cache_write_tokens, heard.usages[-1]) == (10 * (cloud is bedrock), usage)
    assert b"Be brief." in server.requests[0].raw
    prices = model.prices(100)
    assert 0 < prices.cache_read < prices.input < prices.output
    assert model.context_window >= 200_000
    for stop in ("max_tokens", "refusal"):
        server.answer(opening(cloud, "Hel"), ending(cloud, stop))
        assert (await model.complete(HELLO, Heard())).stop == stop


@pytest.mark.parametrize("cloud", [bedrock, vertex])
async def test_signed_reasoning_goes_back_from_the_store_to_the_model_that_made_it(
    model, adapt, load, server, cloud
):
    server.answer(thinking_and_call(cloud), ending(cloud))
    reply = await model.complete(replace(HELLO, tools=TOOLS), heard := Heard())
    [call] = reply.calls
    assert (heard.deltas, reply.stop, call.name) == (["Looking."], "tool_use", "orders")
    assert call.arguments.replace(" ", "") == '{"n":1}'
    assert "Looking." not in reply.echo.model_dump_json()

    later = replace(after(reply), tools=TOOLS)
    await adapt(cloud(load, server.url)).complete(later, Heard())
    if cloud is bedrock:
        assert server.requests[-1].body["messages"][1]["content"] == [
            {"reasoningContent": {"reasoningText": {"text": "Hmm.", "signature": "c2lnbmVk"}}},
            {"text": "Looking."},
            {"toolUse": {"toolUseId": "t1", "name": "orders", "input": {"n": 1}}},
        ]
    else:
        *_, text, use = server.requests[-1].body["contents"][1]["parts"]
        assert (text["text"], use["functionCall"]["args"], use["thoughtSignature"]) == (
            "Looking.",
            {"n": 1},
            "c2lnbmVk",
        )
    await adapt(cloud(load, server.url, "another")).complete(later, Heard())
    assert b"c2lnbmVk" not in server.requests[-1].raw

    server.refuse = lambda request: (
        b"c2lnbmVk" in request.raw and (400, "Invalid signature in thinking block")
    )
    assert (await model.complete(later, Heard())).text == "Looking."


async def test_azures_encrypted_reasoning_goes_back_before_the_item_that_followed_it(adapt, load, server):
    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2lnbmVk"}
    use = {"type": "function_call", "id": "fc_1", "call_id": "c", "name": "orders", "arguments": "{}"}
    response = {"id": "resp_1", "model": "gpt-6.1-sol", "created_at": 1, "output": []}
    items = (
        {"type": f"response.output_item.{step}", "output_index": at, "item": item}
        for at, item in enumerate((thought, use))
        for step in ("added", "done")
    )
    last = {"type": "response.completed", "response": response | {"status": "completed"}}
    server.answer(sse({"type": "response.created", "response": response}, *items, last))
    model = adapt(azure(load, server.url, "gpt-6.1-sol", "OpenAIResponsesModel"))
    reply = await model.complete(replace(HELLO, tools=TOOLS), Heard())
    await model.complete(replace(after(reply), tools=TOOLS), Heard())
    *_, sent_thought, sent_use, result = server.requests[-1].body["input"]
    assert (sent_thought, sent_use, result["call_id"]) == (thought, use, "c")


@pytest.mark.parametrize("cloud", [bedrock, vertex])
async def test_a_refused_pdf_fails_its_own_message_and_no_later_one(model, server):
    server.refuse = lambda request: PDF.base64.encode() in request.raw and (400, "The document is not valid.")
    messages = [UserMessage(text="Read.", documents=(PDF,)), UserMessage(text="Never mind.")]

    assert 'the PDF "report.pdf"' in str(await failure(model, replace(HELLO, messages=messages[:1])))
    assert b"is left out" in await sent_for(model, server, replace(HELLO, messages=messages))


@every_cloud
async def test_images_and_pdfs_are_sent_from_messages_and_from_results(model, server, cloud):
    asked, other = turn(Call(id="c", name="orders", arguments="not JSON"))[0], Media(data=b"GIF87a")
    messages = [
        UserMessage(text="Read.", images=(GIF,), documents=(PDF,)),
        asked,
        ResultMessage(call_id="c", text="A chart.", images=(other,)),
        asked,
        ResultMessage(call_id="c", text="No such order.", is_error=True),
    ]
    prompt, files = replace(HELLO, messages=messages, tools=TOOLS), [GIF, other, PDF]
    if cloud is azure:  # Its Chat Completions take no PDFs.
        assert 'cannot read the PDF "report.pdf"' in str(await failure(model, prompt))
        messages[0], messages[2] = (
            messages[0].replace(documents=()),
            messages[2].replace(documents=(files.pop(),)),
        )
        assert b"is left out" in await sent_for(model, server, prompt)
    raw = await sent_for(model, server, prompt)
    for wanted in (
        *(base64.b64encode(each.data) for each in files),
        b"A chart.",
        b"No such order.",
    ):
        assert wanted in raw


@every_cloud
async def test_a_forced_answer_can_call_no_tool_and_still_has_the_results(model, server, cloud):
    messages = [
        *HELLO.messages,
        turn(Call(id="c", name="orders", arguments="{}"))[0],
        ResultMessage(call_id="c", text="A kettle."),
    ]
    await model.complete(replace(HELLO, messages=messages, tools=TOOLS, forbid_tools=True), Heard())
    [sent] = server.requests
    assert b"A kettle." in sent.raw
    if cloud is bedrock:
        assert b"tool" not in sent.raw
    elif cloud is vertex:
        assert sent.body["toolConfig"]["functionCallingConfig"]["mode"] == "NONE"
    else:
        assert sent.body["tool_choice"] == "none"


@pytest.mark.parametrize("cloud", [bedrock])
async def test_imported_replies_in_a_row_are_one_turn(model, server):
    replies = [AssistantMessage(text="Looking."), AssistantMessage(text="A kettle.")]
    await model.complete(replace(HELLO, messages=[*HELLO.messages, *replies, *HELLO.messages]), Heard())
    _, said, _ = server.requests[0].body["messages"]
    assert said == {"role": "assistant", "content": [{"text": "Looking."}, {"text": "A kettle."}]}


@every_cloud
async def test_an_answers_schema_is_sent_where_the_model_takes_it(adapt, load, server, cloud):
    server.answer(opening(cloud, "{}"), ending(cloud))
    model = adapt(cloud(load, server.url, profile={"supports_json_schema_output": True}))
    typed = replace(HELLO, output_schema=ANSWER)
    await model.complete(typed, Heard())
    await model.complete(
        replace(typed, output_schema={"type": "object", "additionalProperties": True}), Heard()
    )
    server.refuse = lambda request: b"total" in request.raw and (400, "This schema is not supported.")
    assert (await model.complete(typed, Heard())).text == "{}"
    assert [b"schema" in each.raw.lower() for each in server.requests] == [True, False, True, False]


async def test_a_schema_gives_way_to_tools_where_the_two_may_not_mix(adapt, load, server):
    server.answer(opening(vertex, "{}"), ending(vertex))
    model, typed = adapt(vertex(load, server.url)), replace(HELLO, output_schema=ANSWER, tools=TOOLS)
    for prompt in (typed, replace(typed, schema_over_tools=True)):
        await model.complete(prompt, Heard())
    assert [(b"total" in each.raw, b"orders" in each.raw) for each in server.requests] == [
        (False, True),
        (True, False),
    ]


async def test_the_agents_settings_come_before_the_models_own_and_the_runs_limit_before_both(
    adapt, load, server
):
    server.answer(opening(azure, "Hi"), ending(azure))
    source = azure(load, server.url, settings={"temperature": 1, "seed": 7, "max_tokens": 900})
    prices = Prices(input=1, output=2)
    settings = ModelSettings(temperature=0.2, headers={"X-Team": "a"}, body={"user": "u"}, prices=prices)
    [model] = Agent("a", model=adapt(source), settings=settings).models
    for limit in (None, 50, 5000):
        await model.complete(replace(HELLO, max_output_tokens=limit), Heard())
    sent = server.requests[0]
    assert (sent.body["temperature"], sent.body["seed"], sent.body["user"], sent.headers["x-team"]) == (
        0.2,
        7,
        "u",
        "a",
    )
    assert [each.body["max_completion_tokens"] for each in server.requests] == [900, 50, 900]
    assert (model.name, model.prices(0), model.max_output_tokens) == ("azure:gpt-4.1", prices, 900)
    [own] = Agent("a", model=adapt(source, ModelSettings()), settings=settings).models
    assert own.prices(0) != prices
    assert adapt(azure(load, server.url, "our-deployment")).prices(0) is None


async def test_bedrock_is_asked_to_reason_and_to_cache(adapt, load, server):
    server.answer(opening(bedrock, "Hi"), ending(bedrock))
    model = adapt(bedrock(load, server.url), ModelSettings(reasoning_effort="high"))
    await model.complete(HELLO, Heard())
    [sent] = server.requests
    assert (model.name, b'"effort": "high"' in sent.raw, b"cachePoint" in sent.raw) == (
        f"bedrock:{CLAUDE}",
        True,
        True,
    )


async def test_what_is_cached_for_an_hour_is_billed_as_such(adapt, load, server):
    usage = {"inputTokens": 1, "outputTokens": 1, "cacheWriteInputTokens": 10}
    usage["cacheDetails"] = [{"ttl": "1h", "inputTokens": 10}]
    stop = frame("messageStop", {"stopReason": "end_turn"})
    server.answer(opening(bedrock, "Hi"), stop, frame("metadata", {"usage": usage}))
    model = adapt(bedrock(load, server.url, settings={"cache": "1h"}))
    assert (await model.complete(HELLO, Heard())).prices.cache_write == 2 * model.prices(0).input


ERRORS = [
    (429, "ThrottlingException", "Too many tokens, please wait.", "rate_limit"),
    (503, "ServiceUnavailableException", "Try again later.", "overloaded"),
    (500, "InternalServerException", "Oops.", "server"),
    (403, "AccessDeniedException", f"{SECRET} may not do that.", "auth"),
    (404, "ResourceNotFoundException", "No such model.", "not_found"),
    (400, "ValidationException", "prompt is too long: 300000 tokens > 200000 maximum", "context_overflow"),
    (400, "ValidationException", "That field is wrong.", "bad_request"),
]


@every_cloud
async def test_each_error_has_its_kind_and_no_credential_after_one_request(model, server, cloud):
    for count, (status, name, message, kind) in enumerate(ERRORS, 1):
        refuse(server, cloud, status, name, message, **{"retry-after": "7"})
        error = await failure(model)
        assert (error.kind, error.transient, len(server.requests)) == (kind, count <= 3, count)
        assert (error.retry_after, error.window) == (
            timedelta(seconds=7),
            200_000 if "long" in message else None,
        )
        assert message.replace(SECRET, "[hidden]") in str(error)
        assert SECRET not in "".join(traceback.format_exception(error))


async def test_other_users_of_a_boto_client_keep_its_retries(adapt, load, server, monkeypatch):
    source = bedrock(load, server.url)
    refuse(server, bedrock, 500, "InternalServerException", "Oops.")
    await failure(adapt(source))
    monkeypatch.setattr("botocore.retryhandler.random.random", lambda: 0.0001)
    with pytest.raises(source.client.exceptions.InternalServerException):
        await asyncio.to_thread(source.client.converse_stream, modelId=CLAUDE)
    assert len(server.requests) > 2


@every_cloud
async def test_a_broken_stream_is_a_passing_fault(model, server, cloud):
    for chunks, then in (([opening(cloud, "Hel")], "drop"), ([opening(cloud, "Hel")], "end"), ([], "end")):
        server.answer(*chunks, then=then)
        assert (await failure(model)).transient, then
    assert len(server.requests) == 3


@pytest.mark.parametrize("cloud", [bedrock])
async def test_an_error_inside_bedrocks_stream_has_its_kind(model, server):
    server.answer(
        opening(bedrock, "Hel"), frame("throttlingException", {"message": "Slow down."}, "exception")
    )
    assert (await failure(model)).kind == "rate_limit"
    server.answer(opening(bedrock, "Hel"), frame("messageStop", {"stopReason": "malformed_tool_use"}))
    assert (await failure(model)).kind == "server"


@every_cloud
async def test_cancelling_closes_the_connection(model, server, cloud):
    server.answer(opening(cloud, "Hel", "lo"), then="hang")
    task = asyncio.create_task(model.complete(HELLO, heard := Heard()))
    await heard.spoke.wait()
    task.cancel()
    await server.hung_up.wait()
    await eventually(task.done)
    assert task.cancelled()


@every_cloud
async def test_a_silent_server_is_given_up_on(adapt, load, server, cloud):
    server.answer(opening(cloud, "Hel"), then="hang")
    error = await failure(adapt(cloud(load, server.url), ModelSettings(idle_timeout=0.1)))
    assert (error.kind, "raise idle_timeout" in str(error)) == ("connection", True)


async def test_models_that_give_no_reason_or_cannot_stream_work(adapt, load):
    ai, models = load("pydantic_ai"), load("pydantic_ai.models")

    class Whole(models.Model):
        model_name, system = "whole", "ours"

        async def request(self, *_):
            return ai.ModelResponse([ai.TextPart("At once.")])

    reply = await adapt(Whole()).complete(HELLO, heard := Heard())
    assert (reply.text, heard.deltas, reply.usage) == ("At once.", ["At once."], None)
    assert (await adapt("test").complete(HELLO, Heard())).whole


def test_what_cannot_work_is_refused_with_advice(adapt, load):
    source = load("pydantic_ai.models.test").TestModel()
    for make, advice in (
        (lambda: Agent("a", model=source), "outlast.adapters.pydantic_ai.model"),
        (lambda: adapt(load("pydantic_ai.models.fallback").FallbackModel(source, source)), "Adapt each"),
        (lambda: adapt(source, ModelSettings(base_url="https://example.com")), "takes no base_url"),
        (lambda: Agent("a", model=adapt(source), settings=ModelSettings(api_key="k")), "takes no api_key"),
        (lambda: adapt(source, ModelSettings(fallbacks="openai:m")), "in the agent's settings"),
        (lambda: adapt(source, {"temperature": 1}), "Outlast's ModelSettings"),
        (lambda: adapt("nowhere:m"), "cannot make this model"),
        (lambda: adapt(3), "not int"),
    ):
        with pytest.raises(InvalidInput, match=advice):
            make()
