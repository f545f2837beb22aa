import json
import traceback
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from integration.models.loopback import Loopback, chunk, ending, opening, sse
from outlast.models import ModelError
from outlast.models._wire import draft

KEY = "sk-test/0123456789abcdef"


async def fail(server, wire="openai-chat", **settings):
    with pytest.raises(ModelError) as caught:
        await server.ask(wire, **settings)
    return caught.value


def says(message, **more):
    return {"error": {"message": message, **more}}


@pytest.mark.parametrize(
    ("status", "body", "kind", "transient"),
    [
        (401, says("no"), "auth", False),
        (402, says("pay"), "billing", False),
        (429, says("You exceeded your quota", code="insufficient_quota"), "billing", False),
        (400, says("Your credit balance is too low"), "billing", False),
        (429, {"message": "slow", "code": "request_quota_exceeded"}, "rate_limit", True),
        (429, says("reduce the length of the messages"), "rate_limit", True),
        (429, says("busy", code="1305"), "overloaded", True),
        (529, says("Overloaded"), "overloaded", True),
        (502, "<html>Bad gateway</html>", "server", True),
        (400, says("no", code="model_not_found"), "not_found", False),
        (
            400,
            says("bad call", code="tool_use_failed", failed_generation="prompt is too long"),
            "bad_request",
            True,
        ),
        (422, {"detail": [{"msg": "extra"}]}, "bad_request", False),
        (413, says("Request too large"), "too_large", False),
        (413, says("prompt is too long: 9 tokens > 8 maximum"), "too_large", False),
        (429, says("Cap", details={"error_code": "enforced_spend_limit_reached"}), "billing", False),
        (400, says("prompt too long; exceeded max context length by 9 tokens"), "context_overflow", False),
        (200, says("no", code="bio_policy"), "bad_request", False),
        (200, says("no", code="misalignment_policy_violation"), "bad_request", False),
        (200, says("no", code="image_content_policy_violation"), "bad_request", False),
        (200, says("Blocked: PROHIBITED_CONTENT", code=502), "bad_request", False),
        (200, says("upstream", code=429), "rate_limit", True),
        (200, {"status": "ok"}, "server", True),
    ],
)
async def test_an_error_is_classified_after_one_request(server, wire, status, body, kind, transient):
    server.answer(json.dumps(body).encode(), status=status)
    error = await fail(server, wire)
    assert (error.kind, error.transient, len(server.requests), server.heard.begun) == (kind, transient, 1, 0)


@pytest.mark.parametrize(
    "body",
    [
        says("This model's maximum context length is 8192 tokens. However, you requested 9000"),
        says("This model's maximum prompt length is 8192 but the request contains 9000 tokens."),
        says("prompt is too long: 9000 tokens > 8192 maximum"),
        says("input length and `max_tokens` exceed context limit: 8000 + 1000 > 8192"),
        {"message": "Prompt contains 9000 tokens, too large for model with 8192 maximum context length"},
        says("the request exceeds the available context size", n_ctx=8192),
        {"message": "Current length is 9000 while limit is 8192"},
        [says("The input token count (9000) exceeds the maximum number of tokens allowed (8192).")],
        says("Provider returned error", metadata={"raw": "maximum context length is 8,192 tokens"}),
    ],
)
async def test_an_overflow_carries_the_window(server, body):
    server.answer(json.dumps(body).encode(), status=400)
    error = await fail(server)
    assert (error.kind, error.window) == ("context_overflow", 8192)


@pytest.mark.parametrize(
    ("headers", "wait"),
    [
        ({"retry-after": "7"}, timedelta(seconds=7)),
        ({"retry-after": "7", "retry-after-ms": "1500"}, timedelta(seconds=1.5)),
        ({"retry-after": format_datetime(datetime(2999, 1, 1, tzinfo=UTC))}, timedelta(days=1)),
        ({"retry-after": "nan"}, None),
        ({"retry-after": "-1"}, None),
    ],
)
async def test_the_wait_that_a_server_asks_for_is_passed_on(server, headers, wait):
    server.answer(status=429, headers=headers)
    assert (await fail(server)).retry_after == wait


async def test_a_server_can_forbid_a_retry(server):
    server.answer(status=500, headers={"x-should-retry": "false"})
    assert not (await fail(server)).transient


@pytest.mark.parametrize(("rest", "then"), [(b"", "end"), (b"", "drop"), (b'data: {"cho', "end")])
async def test_a_cut_stream_is_transient_and_its_text_was_reported(server, wire, rest, then):
    server.answer(opening(wire, "half"), rest, then=then)
    error = await fail(server, wire)
    assert (error.kind, error.transient, server.heard.deltas) == ("connection", True, ["half"])


@pytest.mark.parametrize(
    ("wire", "rest", "kind"),
    [
        ("anthropic", b"event: error\n" + sse(says("Overloaded", type="overloaded_error")), "overloaded"),
        ("anthropic", ending("anthropic", "schema_enforcement_failed"), "server"),
        ("openai-chat", sse(chunk("error") | says("gone", code=502)), "server"),
        ("openai-chat", ending("openai-chat", "error"), "server"),
        ("openai-chat", sse({"choices": [7]}), "server"),
    ],
)
async def test_a_failure_midway_is_an_error(server, wire, rest, kind):
    server.answer(opening(wire, "half"), rest)
    error = await fail(server, wire)
    assert (error.kind, error.transient) == (kind, True)


async def test_silence_is_a_transient_error(server):
    server.answer(then="hang")
    error = await fail(server, idle_timeout=0.05)
    assert error.transient
    assert "sent nothing" in str(error)


async def test_a_server_that_has_stopped_is_a_transient_error():
    async with Loopback() as server:
        pass
    error = await fail(server)
    assert (error.kind, error.transient) == ("connection", True)


async def test_a_web_page_is_a_wrong_address(server):
    server.answer(b"\n<!doctype html>")
    assert (await fail(server)).kind == "not_found"


@pytest.mark.parametrize(
    "chunks", [[opening("openai-chat", "x" * 600)] * 3, [b"data: ", b"x" * 2000], [b"{", b" " * 2000]]
)
async def test_a_reply_past_the_limit_is_refused_without_waiting_for_its_end(server, monkeypatch, chunks):
    monkeypatch.setattr(draft, "MAX_REPLY", 1000)
    server.answer(*chunks, then="hang")
    error = await fail(server)
    assert not error.transient
    assert "over the limit" in str(error)


@pytest.mark.parametrize("status", [200, 401])
async def test_an_echoed_key_is_hidden_and_the_message_is_short(server, wire, monkeypatch, status):
    monkeypatch.setenv("MY_KEY", KEY)
    server.answer(json.dumps(says(f"\x1b[2Jbad key {KEY}\n" * 5000)).encode(), status=status)
    error = await fail(server, wire, api_key_env="MY_KEY")
    assert KEY[:7] not in repr(error) + "".join(traceback.format_exception(error))
    assert str(error).isprintable()
    assert len(str(error)) < 1200


async def test_credentials_in_an_address_are_sent_but_never_shown(server, caplog):
    caplog.set_level("DEBUG")
    address = f"http://me:hunter%402@{server.host}/v1"
    server.answer(b"wrong password hunter@2 in bWU6aHVudGVyQDI=", status=401)
    shown = str(await fail(server, base_url=address))
    model = server.model("openai-chat", base_url=address)
    assert server.requests[0].headers["authorization"] == "Basic bWU6aHVudGVyQDI="
    assert "hunter" not in shown + repr(model) + repr(model.settings) + caplog.text
    assert "bWU6" not in shown


async def test_a_redirect_is_not_followed(server, wire):
    async with Loopback() as other:
        server.answer(status=307, headers={"location": other.url})
        error = await fail(server, wire)
    assert (error.transient, other.requests) == (False, [])
    assert other.url in str(error)
