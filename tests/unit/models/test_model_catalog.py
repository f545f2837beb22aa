import subprocess
import sys

import pytest

from integration.models.loopback import WIRES
from outlast.base.errors import InvalidInput
from outlast.models import ModelSettings, Prices, resolve

LOCAL = "http://localhost:8080/v1"


def model(name, **settings):
    return resolve(name, ModelSettings(**settings))


@pytest.mark.parametrize(
    ("name", "advice"),
    [("antropic:x", 'Did you mean "anthropic"'), ("gpt-4o", "openai-chat:NAME"), ("anthropic: ", "a name")],
)
def test_a_bad_name_gets_advice(name, advice):
    with pytest.raises(InvalidInput, match=advice):
        model(name)


def test_a_name_keeps_its_colons_and_a_model_resolves_to_itself():
    found = model("openai-chat:qwen3:8b")
    assert (found.name, model(found)) == ("openai-chat:qwen3:8b", found)


@pytest.mark.parametrize("given", [{"base_url": "me:secret@host"}, {"api_key_env": "sk-secret"}])
def test_bad_settings_are_refused_without_being_repeated(given):
    with pytest.raises(ValueError, match=next(iter(given))) as caught:
        ModelSettings(**given)
    assert "secret" not in str(caught.value)


def test_resolving_loads_nothing_heavy():
    code = (
        "import sys; from outlast.models import *; resolve('anthropic:x', ModelSettings());"
        "print({'httpx', 'aiohttp', 'genai_prices'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("address", [None, LOCAL])
@pytest.mark.parametrize("name", ["gpt-4o", "gpt-4o-2024-08-06"])
def test_a_vendors_model_has_its_price_through_a_gateway_too(name, address):
    found = model(f"openai-chat:{name}", base_url=address)
    assert (found.prices(1), found.context_window) == (Prices(input=2.5, output=10, cache_read=1.25), 128_000)


@pytest.mark.parametrize(
    "name", ["llama-3.3-70b", "gpt-oss-120b", "gpt-4o-distill", "claude-sonnet-4-5-gguf"]
)
@pytest.mark.parametrize("wire", WIRES)
def test_a_local_model_borrows_no_price(wire, name):
    found = model(f"{wire}:{name}", base_url=LOCAL)
    assert (found.prices(1), found.context_window) == (None, None)


def test_a_known_address_brings_its_own_prices():
    name = "openai-chat:deepseek-chat"
    assert model(name, base_url="https://api.deepseek.com/v1").prices(1).input > 0
    assert model(name).prices(1) is None


def test_a_long_prompt_moves_to_the_next_tier():
    sonnet = model("anthropic:claude-sonnet-4-5")
    assert [sonnet.prices(tokens).input for tokens in (200_000, 200_001)] == [3, 6]


def test_given_prices_win():
    prices = Prices(input=0, output=0)
    assert model("openai-chat:gpt-4o", prices=prices).prices(1) == prices
