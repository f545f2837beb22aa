"""Who may see and do what."""

import hashlib
import re
import subprocess
import sys

import httpx
import pytest

from outlast import Agent, InvalidInput, tool
from outlast.console import Access, Server
from outlast.console.guard import MAX_BODY
from support import MODEL, call, next_request, say, turns

PROXY = """
[proxy]
header = "X-User"
addresses = ["{}"]
users."zoë" = {{ role = "approver", roles = ["finance"] }}
"""


@tool
async def pay() -> str:
    return "Paid."


CLERK = Agent("clerk", model=MODEL, tools=[pay])
BODIES = {"decision": {"decision": "approve"}, "steer": {"text": "Stop."}, "messages": {"text": "Hi."}}


async def routes(console, **values):
    """Every method and path that the API describes."""
    paths = (await console.http(console.viewer).get("/openapi.json")).json()["paths"]
    return [
        (method, path.format(**values, seq=1, turn=1, signal="cancel"))
        for path in paths
        for method in paths[path]
    ]


async def test_every_route_needs_a_token_and_every_change_an_approver(console):
    every = [*await routes(console, run_id="r", request_id="q"), ("get", "/openapi.json")]
    nobody, wrong, viewer = console.http(), console.http("wrong"), console.http(console.viewer)
    assert len(every) > 15
    for method, path in every:
        assert [(await each.request(method, path)).status_code for each in (nobody, wrong)] == [401, 401]
        assert ((await viewer.request(method, path)).status_code == 403) == (method == "post")
    assert (await viewer.get("/docs")).status_code == 404
    for answer in (await nobody.get("/healthz"), await nobody.get("/api/me"), await viewer.get("/api/me")):
        assert "script-src 'self';" in answer.headers["content-security-policy"]
        assert answer.headers["cache-control"] == "no-store"


async def test_other_sites_foreign_hosts_and_odd_bodies_are_refused(open_console):
    console = await open_console(hosts=["console.example"])
    ana = console.http(console.approver)
    for headers, status in (
        ({"Origin": console.url, "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "console.example", "Origin": "https://console.example"}, 200),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Host": "other.example"}, 403),
    ):
        assert (await ana.get("/api/me", headers=headers)).status_code == status

    async def endless():
        yield b" " * (MAX_BODY + 1)

    as_json = {"Content-Type": "application/json"}
    assert (await ana.post("/api/runs", data={"agent": "clerk"})).status_code == 415
    assert (await ana.post("/api/runs", content=endless(), headers=as_json)).status_code == 413
    for body in (b"{", b'{"\\ud800": 1}', b"[" * 100_000, b'{"agent": "a", "task": "t", "id": "\\ud800"}'):
        answer = await ana.post("/api/runs", content=body, headers=as_json)
        assert (answer.status_code in (400, 422), list(answer.json())) == (True, ["error"])


async def test_a_tenant_sees_and_changes_nothing_of_another(serve, console, model_server):
    model_server.respond = turns(call("pay"), say("Done."))
    runs, acme, globex = await serve(CLERK), console.http(console.acme), console.http(console.globex)
    start = {"agent": "clerk", "task": "Pay."}
    assert (await acme.post("/api/runs", json={**start, "labels": {"tenant": "globex"}})).status_code == 403
    for tenant in (acme, globex):
        assert (await tenant.post("/api/runs", json={**start, "context": {"tenant": "x"}})).status_code == 403
    sent = await acme.post("/api/runs", json={**start, "labels": {"kind": "refund"}})
    request = await next_request(run := await runs.get(sent.json()["run_id"]))
    [started] = await runs.store.entries(run.id, kinds=["started"])
    assert (started.labels, started.context) == ({"tenant": "acme", "kind": "refund"}, {"tenant": "acme"})

    for method, path in await routes(console, run_id=run.id, request_id=request.id):
        if run.id in path or request.id in path:
            body = BODIES.get(path.rpartition("/")[2])
            assert (await globex.request(method, path, json=body)).status_code == 404, path
    assert (await globex.get("/api/inbox")).json().items() >= {"total": 0, "requests": []}.items()
    assert (await globex.get("/api/runs?search=Pay")).json()["runs"] == []
    assert (await globex.get("/api/runs?label=tenant=acme")).status_code == 403
    assert (await request.approve()).accepted
    await run.result()
    assert [len((await each.get("/api/health")).json()["groups"]) for each in (globex, acme)] == [0, 1]


async def test_a_limited_token_chooses_no_agent_budget_label_or_id_and_gets_no_link_to_temporal(
    serve, console, model_server
):
    model_server.respond = turns(say("Done."))
    runs = await serve(CLERK, Agent("admin", model=MODEL))
    ana, acme, globex = map(console.http, (console.approver, console.acme, console.globex))
    for agent, tenant in (("clerk", "acme"), ("admin", "acme"), ("clerk", "globex")):
        await (await runs.start(agent, "Go.", id=f"{tenant}-{agent}", labels={"tenant": tenant})).result()
    start, own = {"agent": "clerk", "task": "Go."}, "/api/runs/acme-clerk"

    async def refusal(http, path, **body):
        answer = await http.post(path, json=body)
        assert answer.status_code == 403, (path, body)
        return answer.json()["error"]

    assert '"agents"' in await refusal(globex, "/api/runs", **start)
    assert '"admin"' in await refusal(acme, "/api/runs", agent="admin", task="Go.")
    for action in ("resume", "fork"):
        assert '"admin"' in await refusal(acme, f"/api/runs/acme-admin/{action}", task="Go.")
        assert '"budget"' in await refusal(acme, f"{own}/{action}", task="Go.", budget={"usd": 900})
    assert '"budget"' in await refusal(acme, "/api/runs", **start, budget={"usd": 900})
    for path, body in (("/api/runs", start), (f"{own}/fork", {"task": "Go."})):
        assert '"team"' in await refusal(acme, path, **body, labels={"team": "globex"})
        taken, free = [await refusal(acme, path, **body, id=each) for each in ("globex-clerk", "free")]
        assert taken == free
    taken, free = [(await acme.get(f"/api/runs/{each}")).text for each in ("globex-clerk", "globex-clerc")]
    assert taken == free.replace("clerc", "clerk")
    assert (await ana.post("/api/runs", json={**start, "id": "globex-clerk"})).status_code == 409

    for path, body in (
        ("/api/runs", start),
        (f"{own}/fork", {"task": "Go."}),
        (f"{own}/resume", {"task": "Go."}),
    ):
        run_id = (await acme.post(path, json=body)).json()["run_id"]
        await (await runs.get(run_id)).result()
        assert (await acme.get(f"/api/runs/{run_id}")).json()["budget"]["turns"] == 7
    for path, link in (("/api/me", "temporal_ui"), (own, "temporal_url")):
        assert [bool((await each.get(path)).json()[link]) for each in (ana, acme)] == [True, False]


async def test_only_the_trusted_proxy_may_name_the_caller(open_console):
    near, far = [(await open_console(PROXY.format(each))).http() for each in ("127.0.0.0/8", "192.0.2.1")]
    named = {"X-User": "zoë".encode(), "X-Forwarded-For": "192.0.2.1"}
    assert (await near.get("/api/me", headers=named)).json().items() >= {
        "name": "zoë",
        "role": "approver",
        "roles": ["finance"],
    }.items()
    assert (await far.get("/api/me", headers=named)).status_code == 401
    assert (await near.get("/api/me", headers={"X-User": "eve"})).status_code == 403
    assert (await near.get("/api/me", headers=[("X-User", "eve"), ("X-User", "ana")])).status_code == 401


def test_a_token_may_be_given_by_its_hash():
    access = Access.read(
        f'tokens.a = {{role = "viewer", sha256 = "{hashlib.sha256(b"s").hexdigest()}"}}', "f", {}
    )
    assert (access.bearer("Bearer s").name, access.bearer("Bearer t"), access.bearer("s")) == (
        "a",
        None,
        None,
    )


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "lets nobody in"),
        ("[", "not TOML"),
        ('tokens.a = {role = "viewer"}', "either"),
        ('tokens.a = {role = "viewer", secret_env = "UNSET"}', "missing or short"),
        ('tokens.a = {role = "viewer", secret_env = "S", label = {a = "b"}}', 'Did you mean "labels"'),
        (
            '[tokens]\na = {role = "viewer", secret_env = "S"}\nb = {role = "viewer", secret_env = "S"}',
            "share",
        ),
    ],
)
def test_a_mistake_in_the_tokens_file_is_named(text, said):
    with pytest.raises(InvalidInput, match=said):
        Access.read(text, "tokens.toml", {"S": "s" * 16})


def test_one_shared_token_stays_on_loopback():
    with pytest.raises(InvalidInput, match="--tokens"):
        Server(None, "0.0.0.0")


def test_the_command_prints_a_link_that_works_and_stops_cleanly(monkeypatch):
    monkeypatch.delenv("OUTLAST_CONSOLE_TOKEN", raising=False)
    command = [sys.executable, "-m", "outlast", "console", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            url, token = re.search(r"(http\S+)/#token=(\S+)", process.stdout.readline()).groups()
            me = httpx.get(
                f"{url}/api/me", headers={"Authorization": f"Bearer {token}"}, trust_env=False
            ).json()
        finally:
            process.terminate()
        assert (process.stderr.read(), process.wait()) == ("", 0)
    assert (me["role"], me["temporal_up"]) == ("approver", False)
