"""TLS, client certificates and API keys, against a loopback proxy in front of the dev server."""

import asyncio
import contextlib
import ssl
from types import SimpleNamespace

import hpack
import pytest
import trustme

import outlast
from integration.temporal.flows import quoter
from outlast.embedded import TemporalUnavailable, temporal_client

HEADERS, PREFACE = 1, 24


async def relay(reader, writer):
    while data := await reader.read(65536):
        writer.write(data)
    writer.close()


@pytest.fixture
async def proxy(temporal_server, tmp_path):
    """It demands a client certificate, and notes the `authorization` header of each call."""
    authority, context, keys, tasks = (
        trustme.CA(),
        ssl.create_default_context(ssl.Purpose.CLIENT_AUTH),
        set(),
        [],
    )
    authority.issue_cert("temporal.test").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    own = authority.issue_cert("worker.test")
    for name, blob in (
        ("ca", authority.cert_pem),
        ("cert", own.cert_chain_pems[0]),
        ("key", own.private_key_pem),
    ):
        blob.write_to_path(tmp_path / name)

    async def connected(reader, writer):
        answers, upstream = await asyncio.open_connection(*temporal_server.address.split(":"))
        tasks.extend([asyncio.current_task(), asyncio.create_task(relay(answers, writer))])
        decoder = hpack.Decoder()
        with (
            contextlib.closing(upstream),
            contextlib.closing(writer),
            contextlib.suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError),
        ):
            upstream.write(await reader.readexactly(PREFACE))
            while head := await reader.readexactly(9):
                body = await reader.readexactly(int.from_bytes(head[:3]))
                if head[3] == HEADERS:
                    keys.add(dict(decoder.decode(body)).get("authorization"))
                upstream.write(head + body)

    server = await asyncio.start_server(connected, "127.0.0.1", 0, ssl=context)
    yield SimpleNamespace(address=f"127.0.0.1:{server.sockets[0].getsockname()[1]}", keys=keys)
    server.close()
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def variables(proxy, folder):
    return {
        "TEMPORAL_ADDRESS": proxy.address,
        "TEMPORAL_API_KEY": "test-key",
        "TEMPORAL_TLS_SERVER_NAME": "temporal.test",
        "TEMPORAL_TLS_SERVER_CA_CERT_PATH": folder / "ca",
        "TEMPORAL_TLS_CLIENT_CERT_PATH": folder / "cert",
        "TEMPORAL_TLS_CLIENT_KEY_PATH": folder / "key",
    }


def profile(proxy, folder):
    (folder / "temporal.toml").write_text(f"""
[profile.cloud]
address = "{proxy.address}"
api_key = "test-key"
[profile.cloud.tls]
server_name = "temporal.test"
server_ca_cert_path = "{folder / "ca"}"
client_cert_path = "{folder / "cert"}"
client_key_path = "{folder / "key"}"
""")
    return {"TEMPORAL_CONFIG_FILE": folder / "temporal.toml", "TEMPORAL_PROFILE": "cloud"}


@pytest.mark.parametrize("settings", [variables, profile])
async def test_a_run_goes_over_tls_with_the_key_on_every_call(proxy, tmp_path, monkeypatch, settings):
    for name, value in settings(proxy, tmp_path).items():
        monkeypatch.setenv(name, str(value))
    async with outlast.local(quoter) as runs:
        assert (await (await runs.start(quoter, "Go")).result()).ok

    assert proxy.keys == {"Bearer test-key"}


async def test_a_server_that_is_not_trusted_never_gets_the_key(proxy, tmp_path, monkeypatch):
    for name, value in variables(proxy, tmp_path).items():
        monkeypatch.setenv(name, str(value))
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca")
    with pytest.raises(TemporalUnavailable, match="Cannot reach Temporal") as raised:
        async with temporal_client():
            pass

    assert proxy.keys == set()
    assert "test-key" not in str(raised.value)
