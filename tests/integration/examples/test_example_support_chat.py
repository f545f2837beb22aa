import ast
import base64
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import httpx

import outlast
from support import call, eventually, say

ROOT = Path(__file__).parents[3]
TENANTS = {
    name: {"prompt": f"You answer for {name}.", "key": f"key-of-{name}-0123456789"}
    for name in ("acme", "globex")
}
SESSIONS = {
    "customer": {"tenant": "acme", "user": "customer"},
    "finance": {"tenant": "acme", "user": "payables", "role": "finance"},
    "other": {"tenant": "globex", "user": "customer", "role": "finance"},
}
CARD = "4242 4242 4242 4242"
PDF = base64.b64encode(b"%PDF-1.4\n1 0 obj <</Type /Page>> endobj").decode()


def desk(request):
    last = request.last_text
    if last.startswith("Remember"):
        return call("remember", note=last)
    if last == "What do you know?":
        return call("recall")
    if last.startswith("Refund"):
        return call("transfer_to_billing")
    return call("refund", cents=500) if "You are now billing" in last else say(f"Read: {last}")


class Browser:
    url, sent = "", 0

    def __init__(self, session):
        self.headers = {"Authorization": f"Bearer {session}"}

    async def ask(self, method, path, **options):
        async with httpx.AsyncClient(headers=self.headers, timeout=90, trust_env=False) as http:
            return await http.request(method, f"{self.url}/api/{path}", **options)

    async def say(self, chat, text, *files):
        Browser.sent += 1
        message = {"id": f"m{self.sent}", "role": "user", "parts": [{"type": "text", "text": text}, *files]}
        return streamed(await self.ask("POST", "chat", json={"id": chat, "messages": [message]}))


def streamed(response):
    """The text of a stream, and the types of its parts."""
    parts = [
        json.loads(each)
        for each in re.findall(r"^data: (\{.*)", response.raise_for_status().text, re.MULTILINE)
    ]
    return "".join(each["delta"] for each in parts if each["type"] == "text-delta"), {
        each["type"] for each in parts
    }


async def test_a_chat_goes_on_through_a_kill_while_its_refund_waits_for_finance(
    example, model_server, tmp_path
):
    async def start():
        server = example(
            "support_chat.py", CHAT_TENANTS=json.dumps(TENANTS), CHAT_SESSIONS=json.dumps(SESSIONS), PORT=0
        )
        Browser.url = (await eventually(lambda: re.search(r"running on (http\S+)", server.output), 60))[1]
        return server

    model_server.respond, model_server.api_key = desk, None
    server, (customer, finance, other) = await start(), map(Browser, SESSIONS)

    await customer.say("first", f"Remember my card {CARD}.")
    assert (await customer.say("second", "What do you know?"))[0] == 'Read: ["Remember my card [card]."]'
    assert (await other.say("second", "What do you know?"))[0] == "Read: []"
    invoice = {"type": "file", "mediaType": "application/pdf", "url": f"data:application/pdf;base64,{PDF}"}
    assert "tool-approval-request" in (await customer.say("second", "Refund this.", invoice))[1]
    assert PDF.encode() in model_server.requests[-1].raw
    assert (await customer.say("second", "Anyone there?"))[0] == "Read: Anyone there?"

    server.kill()
    await start()

    history = json.dumps((await customer.ask("GET", "chat/second")).json())
    assert ("Refund this." in history, "Read: Anyone there?" in history) == (True, True)
    assert (await other.ask("GET", "chat/first")).status_code == 404
    assert (await other.ask("POST", "chat", content=b"{")).status_code == 422
    assert (await customer.say("second", "Still there?"))[0] == "Read: Still there?"
    (request,) = (await finance.ask("GET", "inbox")).json()
    approve = f"inbox/{request['request_id']}/approve"
    assert [(await each.ask("POST", approve)).status_code for each in (customer, other, finance)] == [
        404,
        404,
        200,
    ]

    async def told():
        return "Refunded 500 cents." in streamed(await customer.ask("GET", "chat/second/stream"))[0]

    await eventually(told)
    with closing(sqlite3.connect(tmp_path / "chat.db")) as db:
        assert db.execute("SELECT tenant, cents FROM refunds").fetchall() == [("acme", 500)]
    used = {
        (each.instructions.split(".")[0], each.headers["Authorization"]) for each in model_server.requests
    }
    assert used == {(each["prompt"][:-1], f"Bearer {each['key']}") for each in TENANTS.values()}
    assert not any(CARD.encode() in each.raw for each in model_server.requests)


def test_the_example_is_short_and_uses_only_public_names():
    source = (ROOT / "examples/support_chat.py").read_text()
    imports = [each for each in ast.walk(ast.parse(source)) if isinstance(each, ast.ImportFrom)]
    names = {name.name for each in imports if each.module.startswith("outlast") for name in each.names}

    assert len(source.splitlines()) <= 150
    assert {*names, *re.findall(r"\boutlast\.(\w+)", source)} <= {*outlast.__all__, "ui"}
