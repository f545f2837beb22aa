"""Fetching from loopback servers that each test starts. Names resolve only to those servers."""

import asyncio
import gzip
import socket
import ssl
import subprocess
import sys
import tracemalloc
from dataclasses import dataclass, field
from ipaddress import ip_address

import psutil
import pytest
import trustme
from aiohttp import web

from outlast import Agent, Policy, ToolContext, ToolError
from outlast.core.policy.policy import Gate
from outlast.toolkit._fetch import clearance, fetch
from support import MODEL, call, next_request, say


@dataclass
class Site:
    port: int = 0
    requests: list = field(default_factory=list)

    @property
    def host(self):
        return f"127.0.0.1:{self.port}"

    @property
    def url(self):
        return f"http://{self.host}/"

    @property
    def rule(self):
        return f"net:{self.host}"


@pytest.fixture
async def site():
    runners = []

    async def start(body=b"hello", kind="text/plain", *, status=200, tls=None, handler=None, **headers):
        made = Site()
        headers = {"Content-Type": kind} | {name.replace("_", "-"): value for name, value in headers.items()}

        async def answer(request):
            made.requests.append(request)
            return (
                await handler(request) if handler else web.Response(body=body, status=status, headers=headers)
            )

        runners.append(runner := web.ServerRunner(web.Server(answer), shutdown_timeout=0.01))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        made.port = runner.addresses[0][1]
        return made

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.fixture(autouse=True)
def lookups(monkeypatch):
    names = []

    def resolve(name):
        names.append(name)
        if name == "missing.test":
            raise socket.gaierror(socket.EAI_NONAME, "Name not known")
        return [ip_address("127.0.0.1")]

    monkeypatch.setattr(clearance, "resolve", resolve)
    return names


async def get(url, *allow, deny=(), temporal=None, **limits):
    policy = Policy(allow=allow, deny=deny)
    ctx = ToolContext(
        run_id="r", judge=Gate(policy).judge_subject, denied=policy.deny, temporal_address=temporal
    )
    return await fetch(**limits).run(ctx, {"url": url})


async def read(made, **limits):
    return await get(made.url, made.rule, **limits)


async def test_html_keeps_its_links_tables_and_code_and_loses_scripts_and_styles(site):
    made = await site(
        b"<style>p{color:red}</style><script>track()</script><form><h1>Hi</h1><a href=/b>next</a></form>"
        b"<table><tr><th>a<th>b<tr><td>1<td>2</table><pre><code>if a &lt; b:\n    go()</code></pre>",
        "text/html",
    )
    text = await read(made)
    assert all(part in text for part in ("# Hi", f"[next]({made.url}b)", "| 1 | 2 |", "if a < b:\n    go()"))
    assert "track" not in text
    assert "color" not in text


@pytest.mark.parametrize(
    ("body", "kind", "expected"),
    [
        (b'{"a":  "<b>\xc3\xa9"}', "application/json", '{"a":  "<b>é"}'),
        (b"\xef\xbb\xbfa\n", "text/plain", "a\n"),
        ("é".encode("utf-16"), "text/plain; charset=utf-16", "é"),
        (b"caf\xe9", "text/plain; charset=ISO-8859-1", "café"),
        (b"caf\xc3\xa9", "text/plain; charset=nonsense", "café"),
        ("<meta charset=koi8-r><p>да".encode("koi8-r"), "text/html", "да\n"),
        (b"a: 1", "application/octet-stream", "a: 1"),
        (b"", "text/plain", "[The body is empty.]"),
    ],
)
async def test_text_arrives_in_its_charset(site, body, kind, expected):
    assert await read(await site(body, kind)) == expected


@pytest.mark.parametrize("kind", ["image/png", "application/octet-stream"])
async def test_binary_content_is_described(site, kind):
    assert f"Binary content ({kind}, 3 bytes)" in await read(await site(b"a\0b", kind))


async def test_text_nested_too_deeply_to_convert_is_not_lost_in_silence(site):
    text = await read(await site(b"<div>" * 5000 + b"bottom", "text/html"))
    assert "bottom" in text or "[Note:" in text


async def test_an_http_error_gives_the_status_and_the_start_of_the_body(site):
    with pytest.raises(ToolError, match=r"HTTP 404 Not Found .*\nNo such page") as caught:
        await read(await site(b"No such page" + b"." * 9000, status=404))
    assert len(str(caught.value)) < 2100


async def test_a_long_page_is_cut_with_a_note_and_one_at_the_limit_is_not(site):
    made = await site(b"12345")
    assert await read(made, max_bytes=5) == "12345"
    assert await read(made, max_bytes=4) == "1234\n\n[Cut: only the first 4 bytes were read.]"


async def test_the_size_limit_counts_decompressed_bytes_and_bounds_memory(site):
    assert await read(await site(gzip.compress(b"a") + gzip.compress(b"b"), Content_Encoding="gzip")) == "ab"
    made = await site(gzip.compress(b"a" * 20_000_000), Content_Encoding="gzip")
    tracemalloc.start()
    try:
        text = await read(made, max_bytes=1000)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert text.startswith("a" * 1000 + "\n\n[Cut")
    assert peak < 5_000_000


@pytest.mark.parametrize(("coding", "problem"), [("gzip", "ends early"), ("br", "only gzip")])
async def test_a_body_that_cannot_be_decompressed_is_an_error(site, coding, problem):
    with pytest.raises(ToolError, match=problem):
        await read(await site(gzip.compress(b"hello")[:-9], Content_Encoding=coding))


async def test_the_time_limit_ends_a_slow_drip(site):
    async def drip(request):
        response = web.StreamResponse()
        await response.prepare(request)
        while True:
            await response.write(b".")
            await asyncio.sleep(0.01)

    with pytest.raises(ToolError, match=r"more than 0\.2 s"):
        await read(await site(handler=drip), timeout=0.2)


async def test_the_time_limit_ends_the_converter(site, tmp_path, monkeypatch):
    (script := tmp_path / "stuck.py").write_text("import time; time.sleep(60)")
    monkeypatch.setattr("outlast.toolkit._fetch.pages._CONVERT", str(script))
    before = set(psutil.Process().children())
    with pytest.raises(ToolError, match="took more than"):
        await read(await site(b"a" * 1_000_000), timeout=0.3)
    assert set(psutil.Process().children()) <= before


async def test_a_name_is_not_looked_up_until_it_is_allowed(site, lookups):
    url = f"http://new.test:{(await site()).port}/a"
    await fetch().inspect(ToolContext(run_id="r"), {"url": url})
    with pytest.raises(ToolError, match=f"fetch {url} yourself"):
        await read(await site(status=302, Location=url))
    assert lookups == []


async def test_a_name_that_resolves_to_loopback_needs_a_rule_that_names_it(site, lookups):
    made = await site()
    url = f"http://Shop.test.:{made.port}/"
    with pytest.raises(ToolError, match="not public"):
        await get(url, "net:*.test", made.rule)
    with pytest.raises(ToolError, match=r'"net:127\.\*" denies'):
        await get(url, "net:shop.test", deny=["net:127.*"])
    assert made.requests == []

    lookups.clear()
    assert await get(url, "net:shop.test") == "hello"
    assert (lookups, made.requests[0].host) == (["shop.test"], f"shop.test:{made.port}")


async def test_an_unknown_name_is_an_error():
    with pytest.raises(ToolError, match="could not be found"):
        await get("http://missing.test/", "net:*")


@pytest.mark.parametrize("temporal", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize("host", ["127.0.0.1", "alias.test"])
async def test_the_temporal_address_is_refused_whatever_the_rules(site, temporal, host):
    made = await site()
    with pytest.raises(ToolError, match="always denied"):
        await get(f"http://{host}:{made.port}/", f"net:{host}", temporal=f"{temporal}:{made.port}")
    assert made.requests == []


async def test_the_certificate_is_checked_against_the_name(site, tmp_path, monkeypatch):
    authority, tls, names = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), []
    authority.issue_cert("shop.test").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    tls.sni_callback = lambda _socket, name, _context: names.append(name)
    made = await site(tls=tls)

    assert await get(f"https://shop.test:{made.port}/", "net:shop.test") == "hello"
    with pytest.raises(ToolError, match="CERTIFICATE_VERIFY_FAILED"):
        await get(f"https://other.test:{made.port}/", "net:other.test")
    assert names == ["shop.test", "other.test"]


async def test_redirects_carry_no_cookie_and_use_no_netrc_or_proxy(site, tmp_path, monkeypatch):
    last, proxy = await site(), await site()
    first = await site(status=301, Location=last.url, Set_Cookie="a=b")
    (tmp_path / "netrc").write_text("default login me password pw")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("http_proxy", proxy.url)
    monkeypatch.setenv("no_proxy", "")

    assert await get(first.url, first.rule, last.rule) == "hello"
    assert set(last.requests[0].headers) == {"Host", "User-Agent", "Accept", "Accept-Encoding"}
    assert proxy.requests == []


@pytest.mark.parametrize(
    ("to", "problem", "count"), [("/a", "5 redirects", 6), ("data:,a", "not followed", 1)]
)
async def test_a_redirect_that_leads_nowhere_is_an_error(site, to, problem, count):
    made = await site(status=302, Location=to)
    with pytest.raises(ToolError, match=problem):
        await read(made)
    assert len(made.requests) == count


async def start(serve, model_server, url, **rules):
    model_server.script(call("fetch", url=url), say("Done."))
    runs = await serve(Agent("reader", model=MODEL, tools=[fetch()], policy=Policy(**rules)))
    return await runs.start("reader", "Read it.")


async def outcome(run):
    await run.result()
    (made,) = await run.tool_calls()
    return made.status, made.result


@pytest.mark.parametrize("allow", [[], ["net:*"], ["tool:fetch"]])
async def test_a_run_is_refused_a_loopback_server_that_no_rule_names(serve, model_server, site, allow):
    made = await site()
    status, text = await outcome(await start(serve, model_server, made.url, allow=allow))
    assert (status, made.requests) == ("denied", [])
    assert "unless a rule names it" in text


async def test_a_run_reads_a_loopback_server_that_a_rule_names(serve, model_server, site):
    made = await site()
    assert await outcome(await start(serve, model_server, made.url, allow=[made.rule])) == ("ok", "hello")


async def test_a_run_is_refused_a_second_server_behind_a_redirect(serve, model_server, site):
    second = await site()
    first = await site(status=302, Location=second.url)
    status, text = await outcome(await start(serve, model_server, first.url, allow=["net:*", first.rule]))
    assert (status, len(first.requests), second.requests) == ("error", 1, [])
    assert "unless a rule names it" in text


async def test_a_deny_rule_on_the_address_holds_in_a_run(serve, model_server, site):
    made = await site()
    run = await start(serve, model_server, f"http://a.test:{made.port}/", allow="net:a.test", deny=made.rule)
    assert "which is where a.test leads" in (await outcome(run))[1]
    assert made.requests == []


@pytest.mark.parametrize(("rule", "status"), [("net:shop.test", "ok"), ("net:*", "error")])
async def test_approval_comes_before_the_look_up_and_does_not_lift_the_guard(
    serve, model_server, site, lookups, rule, status
):
    made = await site()
    run = await start(serve, model_server, f"http://shop.test:{made.port}/", ask=[rule])
    request = await next_request(run)
    assert lookups == []

    await request.approve()

    assert (await outcome(run))[0] == status
    assert len(made.requests) == (status == "ok")


async def test_a_rule_with_no_port_does_not_open_outlasts_own_ports(site, temporal_server):
    made, info = await site(), temporal_server.info()
    command = [sys.executable, "-u", "-m", "outlast", "console", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as console:
        try:
            urls = [info.ui_url, f"http://{info.address}", console.stdout.readline().split()[-1]]
            for url in urls:
                for host in ("127.0.0.1", "alias.test"):
                    with pytest.raises(ToolError, match="always denied"):
                        await get(url.replace("127.0.0.1", host), f"net:{host}")
        finally:
            console.kill()
    assert await get(f"http://127.0.0.1:{made.port}/", "net:127.0.0.1") == "hello"
