import pytest

from outlast.models import ModelSettings, resolve

SONNET, SOL = "claude-sonnet-5-5", "gpt-6.1-sol"


@pytest.mark.parametrize(
    ("name", "most"),
    [
        (f"anthropic:{SONNET}", 128_000),
        ("openrouter:anthropic/claude-sonnet-5.5", 128_000),
        ("anthropic:us.anthropic.claude-haiku-4-5-20251001-v1:0", 64_000),
        (f"openai:{SOL}", 128_000),
        ("openai-chat:gpt-4o-2024-08-06", 16_384),
        ("openai-chat:gpt-4o-distill", None),
        ("groq:openai/gpt-oss-120b", None),
        ("ollama:gpt-4o", None),
    ],
)
def test_the_output_limit_is_known_by_name(name, most):
    assert resolve(name).max_output_tokens == most
    assert resolve(name, ModelSettings(max_output_tokens=99)).max_output_tokens == 99


@pytest.mark.parametrize(
    ("name", "body", "times"),
    [
        (f"openai:{SOL}", {"service_tier": "flex"}, 0.5),
        (f"openai:{SOL}", {"service_tier": "priority"}, 2),
        (f"openai:{SOL}", {"service_tier": "auto"}, 1),
        (f"openai:{SOL}", {"service_tier": "unheard-of"}, None),
        ("anthropic:claude-opus-5-5", {"speed": "fast", "service_tier": "standard_only"}, 2),
        (f"anthropic:{SONNET}", {"speed": "fast"}, None),
    ],
)
def test_a_service_tier_or_speed_has_its_own_price_or_none(name, body, times):
    prices = resolve(name, ModelSettings(body=body)).prices(1)
    assert (prices and prices.output / resolve(name).prices(1).output) == times
