from dataclasses import replace

import pytest

from integration.models.loopback import HELLO, Heard, saying
from outlast.models import ModelError, ModelSettings, resolve
from outlast.models.vendors import VENDORS


def model(name, **settings):
    return resolve(name, ModelSettings(**settings))


async def test_a_vendors_own_address_needs_its_key_and_takes_its_limit_field(server, wire, monkeypatch):
    vendor = VENDORS[wire]
    monkeypatch.setitem(VENDORS, wire, replace(vendor, address=server.url))
    own = model(f"{wire}:m", max_output_tokens=50)
    with pytest.raises(ModelError, match=f"{vendor.key_env} is not set") as caught:
        await own.complete(HELLO, Heard())
    assert (caught.value.kind, caught.value.transient, server.requests) == ("auth", False, [])
    monkeypatch.setenv(vendor.key_env, "k")
    server.answer(saying(wire, "x"))
    await own.complete(HELLO, Heard())
    assert server.requests[0].body[vendor.dialect.limit_field] == 50
