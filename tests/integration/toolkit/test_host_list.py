"""`Sandbox(network=[...])`. Every server is the test's own, and no name is looked up."""

import hashlib
import io
import json
import shutil
import ssl
import sys
import tarfile
import threading
import zipfile
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path

import pytest
import trustme

from outlast import InvalidInput
from outlast.toolkit import Sandbox, shell
from outlast.toolkit._jobs import hosts, proxy
from outlast.toolkit._jobs.hosts import Host
from outlast.toolkit._shell import run_command
from support.sandboxes import needs_sandbox, start_shell

__all__ = ["start_shell"]
NAME, CURL = "packages.example.com", "curl -sS --max-time 60"


class Packages(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.headers["Host"], self.path))
        kind, body = self.server.files.get(self.path, ("text/plain", b"served\n"))
        self.send_response(200)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Cache-Control", "max-age=3600")
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def listen(root):
    servers = []

    def start(*, tls=False):
        servers.append(server := ThreadingHTTPServer(("127.0.0.1", 0), Packages))
        server.seen, server.files, server.port = [], {}, server.server_port
        if tls:
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert(NAME, "other.example.com").configure_cert(context)
            authority.cert_pem.write_to_path(root / "ca.crt")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(autouse=True)
def _every_name_leads_here(monkeypatch):
    async def resolve(name, port):
        return [ip_address("127.0.0.1")]

    monkeypatch.setattr(proxy, "resolve", resolve)


@pytest.fixture
def public(monkeypatch):
    """The test's servers pass for public ones."""
    monkeypatch.setattr(hosts, "is_public", lambda address: True)


@needs_sandbox
async def test_only_listed_hosts_are_reached_and_only_through_the_proxy(start_shell, listen, public, ctx):
    listed, secure, other = listen(), listen(tls=True), listen()
    box = Sandbox(network=[f"{NAME}:{listed.port}", f"{NAME}:{secure.port}"])
    sh, tls = start_shell(box), f"{CURL} --cacert ca.crt"
    assert await sh(f"{CURL} -H 'Host: other.example.com' http://{NAME}:{listed.port}/a?b") == "served\n"
    assert await sh(f"{tls} https://{NAME}:{secure.port}/") == "served\n"
    assert (await run_command(ctx, f"{tls} https://{NAME}:{secure.port}/", box, 60)).output == "served\n"

    told = (
        f"[The sandbox refused {NAME}:{other.port}. It may reach only these hosts: {', '.join(box.hosts)}.]"
    )
    assert (await sh(f"{CURL} https://{NAME}:{other.port}/")).endswith(told)
    assert (await run_command(ctx, f"{CURL} https://{NAME}:{other.port}/", box, 60)).output.endswith(told)
    ways = [
        f"{CURL} http://other.example.com:{listed.port}/",
        f"{CURL} http://{NAME}:{listed.port}@other.example.com:{listed.port}/",
        f"{CURL} --noproxy '' http://127.0.0.1:{listed.port}/",
        f"{CURL} --noproxy '*' http://127.0.0.1:{listed.port}/",
        f"{tls} --connect-to ::{NAME}: https://other.example.com:{secure.port}/",
        "echo nonsense >/dev/tcp/127.0.0.1/${http_proxy##*:}",
        "tail -n +3 /proc/net/dev | cut -d: -f1 | xargs",
    ]
    text = await sh("; ".join(ways))
    assert "served" not in text
    assert "asked for another site" in text
    assert (listed.seen, len(secure.seen), other.seen) == ([(f"{NAME}:{listed.port}", "/a?b")], 2, [])
    assert (shell(box).sends, shell(box).untrusted) == (False, False)


@needs_sandbox
async def test_the_workers_loopback_opens_only_by_its_own_name_and_never_to_temporal(
    start_shell, listen, ctx
):
    index, temporal = listen(), listen()
    box = Sandbox(network=[f"{NAME}:{index.port}", f"localhost:{index.port}", f"localhost:{temporal.port}"])
    sh = start_shell(box, replace(ctx, temporal_address=f"127.0.0.1:{temporal.port}"))
    assert "its address is not public" in await sh(f"{CURL} http://{NAME}:{index.port}/")
    assert "it is Outlast's own" in await sh(f"{CURL} http://localhost:{temporal.port}/")
    assert (index.seen, temporal.seen) == ([], [])
    assert await sh(f"{CURL} http://localhost:{index.port}/") == "served\n"


@needs_sandbox
async def test_pip_installs_from_a_listed_index_with_none_of_the_workers_settings(
    start_shell, listen, public, root, monkeypatch
):
    index, wheel = listen(tls=True), io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "VALUE = 1")
        archive.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1\n")
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    index.files["/tiny/"] = "text/html", b'<a href="/tiny-1-py3-none-any.whl">tiny</a>'
    index.files["/tiny-1-py3-none-any.whl"] = "application/zip", wheel.getvalue()
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", "https://other.example.com/")
    env = {"PIP_INDEX_URL": f"https://{NAME}:{index.port}/", "PIP_CERT": "ca.crt"}
    # With pip's own bytecode, it starts several times sooner.
    env |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "PYTHONPYCACHEPREFIX": ""}
    sh = start_shell(Sandbox(network=[f"{NAME}:{index.port}"], read=[Path(sys.prefix)], env=env))

    text = await sh(f"{sys.executable} -m pip install --retries 0 --target libs tiny")

    assert (root / "libs/tiny.py").exists(), text
    assert "other.example.com" not in text
    assert any(path.is_file() for path in (sh.session.cache / "pip").rglob("*"))


@needs_sandbox
@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
async def test_npm_installs_from_a_listed_registry_with_none_of_the_workers_settings(
    start_shell, listen, public, root, put, outside, monkeypatch
):
    registry, packed, manifest = listen(tls=True), io.BytesIO(), {"name": "tiny", "version": "1.0.0"}
    url = f"https://{NAME}:{registry.port}"
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(put("package.json", json.dumps(manifest)), "package/package.json")
    dist = {"tarball": f"{url}/tiny.tgz", "shasum": hashlib.sha1(packed.getvalue()).hexdigest()}
    about = {
        "name": "tiny",
        "dist-tags": {"latest": "1.0.0"},
        "versions": {"1.0.0": manifest | {"dist": dist}},
    }
    registry.files["/tiny"] = "application/json", json.dumps(about).encode()
    registry.files["/tiny.tgz"] = "application/octet-stream", packed.getvalue()
    put("package.json", "{}")
    (outside / ".npmrc").write_text("dry-run=true")
    monkeypatch.setenv("HOME", str(outside))
    monkeypatch.setenv("npm_config_dry_run", "true")
    sh = start_shell(Sandbox(network=[f"{NAME}:{registry.port}"], env={"npm_config_registry": url}))

    text = await sh("npm install --cafile ca.crt --no-audit --no-update-notifier --fetch-retries 0 tiny")

    assert (root / "node_modules/tiny/package.json").exists(), text
    assert (sh.session.cache / "npm/_cacache").is_dir()


@pytest.mark.parametrize(
    ("entry", "name", "port", "matches"),
    [
        ("Packages.Example.com.", NAME, 443, True),
        (NAME, NAME, 22, False),
        (NAME, f"a.{NAME}", 443, False),
        ("*.example.com", NAME, 80, True),
        ("*.example.com", "example.com", 443, False),
        ("*.example.com", "badexample.com", 443, False),
        ("*.2.1", "192.0.2.1", 443, False),
        (f"{NAME}:8443", NAME, 443, False),
        ("[2001:DB8:0::1]:81", "2001:db8::1", 81, True),
    ],
)
def test_an_entry_matches_its_own_name_and_ports(entry, name, port, matches):
    assert Host.parse(entry).matches(name, port) == matches


@pytest.mark.parametrize(
    ("entry", "address", "allowed"),
    [
        (NAME, "93.184.215.14", True),
        (NAME, "10.0.0.5", False),
        (f"{NAME}:443", "10.0.0.5", True),
        ("*.example.com:443", "10.0.0.5", False),
        ("10.0.0.5", "10.0.0.5", True),
        *((f"{NAME}:80", each, False) for each in ("::ffff:127.0.0.1", "0.0.0.0", "169.254.169.254")),
        *((f"{NAME}:80", each, False) for each in ("fd00:ec2::254", "100.100.100.200", "168.63.129.16")),
    ],
)
def test_only_an_exact_entry_leads_to_a_private_address_and_no_name_to_a_special_one(entry, address, allowed):
    assert Host.parse(entry).may_lead_to(ip_address(address)) == allowed


@pytest.mark.parametrize(
    "network", [NAME, [f"https://{NAME}/"], ["*"], [""], ["a:0"], ["[1]"], ["localhost"]]
)
def test_a_bad_list_is_refused_with_an_example(network):
    with pytest.raises(InvalidInput, match=r"packages\.example\.com|localhost:8080"):
        Sandbox.parse({"network": network}, "The sandbox")
