import json
import re
import sqlite3
from contextlib import closing

import httpx

from support import call, eventually, say

KEYS = {
    "a-key": {"tenant": "acme", "user": "desk", "roles": ["finance"]},
    "g-key": {"tenant": "globex", "user": "desk"},
    "clerk": {"tenant": "acme", "user": "clerk"},
    "payables": {"tenant": "acme", "user": "payables", "roles": ["finance"]},
    "controller": {"tenant": "acme", "user": "controller", "roles": ["finance"]},
}


def refund_what_is_asked(request):
    if asked := re.fullmatch(r"Refund (\d+)", request.last_text):
        return call("refund", order_id=asked[1])
    return say(request.last_text)


async def send(tenant, ticket, text, message_id="m1"):
    response = await tenant.post(f"/tickets/{ticket}/messages", json={"id": message_id, "text": text})
    assert response.status_code == 202, response.text


async def answer(tenant, ticket, containing=""):
    async def ready():
        text = (await tenant.get(f"/tickets/{ticket}")).json()["answer"]
        return text and containing in text and text

    return await eventually(ready)


async def waiting(tenant):
    async def requests():
        return (await tenant.get("/inbox")).json()

    (request,) = await eventually(requests)
    return request["request_id"]


async def test_a_tenant_is_paid_once_for_its_own_orders_and_large_ones_wait(example, model_server, tmp_path):
    def paid():
        with closing(sqlite3.connect(tmp_path / "shop.db")) as db:
            return db.execute("SELECT tenant, id, cents FROM refunds ORDER BY id").fetchall()

    model_server.respond = refund_what_is_asked
    server = example("refunds.py", REFUND_KEYS=json.dumps(KEYS), PORT=0)
    url = (await eventually(lambda: re.search(r"running on (http\S+)", server.output), 60))[1]

    def holder(key):
        headers = {"Authorization": f"Bearer {key}"}
        return httpx.AsyncClient(base_url=url, headers=headers, timeout=30, trust_env=False)

    async def decide(key, request, choice):
        async with holder(key) as person:
            return (await person.post(f"/inbox/{request}/{choice}")).status_code

    async with holder("a-key") as acme, holder("g-key") as globex, holder("other") as stranger:
        assert (await stranger.get("/inbox")).status_code == 401
        assert (await acme.get("/openapi.json")).status_code == 200

        await send(acme, "small", "Refund 1042")
        await send(acme, "small", "Refund 1042")
        assert await answer(acme, "small") == "Refunded 1999 cents."
        assert model_server.count == 2
        await send(acme, "small", "Refund 1042", "m2")
        await answer(acme, "small", "already been refunded")

        await send(globex, "small", "Refund 1043")
        assert "There is no order 1043" in await answer(globex, "small")

        await send(acme, "large", "Refund 1043")
        request = await waiting(acme)
        assert (await globex.get("/inbox")).json() == []
        assert (await globex.get("/tickets")).json() == {"small": "ended"}
        assert (await globex.get("/tickets/large")).status_code == 404
        assert (await globex.post(f"/inbox/{request}/approve")).status_code == 404
        assert await decide("payables", request, "deny") == 204
        await answer(acme, "large")
        assert paid() == [("acme", "1042", 1999)]

        await send(acme, "appeal", "Refund 1043")
        request, keys = await waiting(acme), ["a-key", "clerk", "payables", "payables", "controller"]
        assert [await decide(key, request, "approve") for key in keys] == [409, 409, 204, 409, 204]
        assert await answer(acme, "appeal") == "Refunded 25000 cents."
    assert paid() == [("acme", "1042", 1999), ("acme", "1043", 25000)]
    assert not any(b"acme" in request.raw for request in model_server.requests)
