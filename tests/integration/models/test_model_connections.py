import asyncio

import pytest

from integration.models.loopback import HELLO, Heard, Loopback, opening, saying
from outlast.models import ModelError, connections

CHAT = "openai-chat"


async def test_calls_share_a_connection_and_no_cookies_until_the_last_user_leaves(server, wire):
    server.answer(saying(wire, "x"), headers={"set-cookie": "who=me"})
    async with connections():
        async with connections():
            await server.ask(wire)
        await server.ask(wire)
    await server.hung_up.wait()
    assert len(server.handlers) == 1
    assert "cookie" not in server.requests[1].headers


async def test_connections_have_no_limit(server):
    server.answer(saying(CHAT, "x"))
    server.gate = asyncio.Barrier(110)
    replies = await asyncio.gather(*(server.model(CHAT).complete(HELLO, Heard()) for _ in range(110)))
    assert {reply.text for reply in replies} == {"x"}


async def test_a_cancel_closes_the_connection_while_the_pool_stays_open(server, wire):
    server.answer(opening(wire, "half"), then="hang")
    heard = Heard()
    async with connections():
        call = asyncio.create_task(server.model(wire).complete(HELLO, heard))
        await heard.spoke.wait()
        call.cancel()
        await asyncio.wait_for(server.hung_up.wait(), 10)
    assert call.cancelled()


@pytest.mark.parametrize(
    ("wire", "path", "target", "header", "value"),
    [
        (CHAT, "/v1/", "/v1/chat/completions", "authorization", "Bearer k"),
        (CHAT, "/x?api-version=1", "/x/chat/completions?api-version=1", "authorization", "Bearer k"),
        ("anthropic", "", "/v1/messages", "x-api-key", "k"),
        ("anthropic", "/v1/", "/v1/messages", "x-api-key", "k"),
    ],
)
async def test_the_address_and_key_are_read_at_the_call(
    server, monkeypatch, wire, path, target, header, value
):
    model = server.model(wire, base_url=None)
    prefix = wire.removesuffix("-chat").upper()
    monkeypatch.setenv(f"{prefix}_BASE_URL", f" {server.url}{path}\r\n")
    server.answer(saying(wire, "x"))
    await model.complete(HELLO, Heard())
    monkeypatch.setenv(f"{prefix}_API_KEY", " k\r\n")
    await model.complete(HELLO, Heard())
    keyless, keyed = server.requests
    assert (keyed.target, keyed.headers[header], keyless.headers.get(header)) == (target, value, None)


@pytest.mark.parametrize("key", ["", "two\nlines", "sk-…"])
async def test_a_named_key_that_cannot_be_used_makes_no_request(server, monkeypatch, key):
    monkeypatch.setenv("MY_KEY", key)
    with pytest.raises(ModelError, match="MY_KEY") as caught:
        await server.ask(CHAT, api_key_env="MY_KEY")
    assert (caught.value.kind, server.requests) == ("auth", [])


async def test_proxy_variables_are_obeyed(server, monkeypatch):
    async with Loopback() as proxy:
        proxy.answer(saying(CHAT, "proxy"))
        server.answer(saying(CHAT, "direct"))
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        assert (await server.ask(CHAT)).text == "proxy"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        assert (await server.ask(CHAT)).text == "direct"


async def test_a_missing_certificate_file_is_named(server, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "none.pem"))
    with pytest.raises(ModelError, match="SSL_CERT_FILE") as caught:
        await server.ask(CHAT)
    assert not caught.value.transient
