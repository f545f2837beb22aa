import pytest

from outlast.models import resolve


@pytest.mark.parametrize(
    "name",
    [
        "openai:gpt-5",
        "openrouter:anthropic/claude-sonnet-4.5",
        "groq:llama-3.3-70b-versatile",
        "deepseek:deepseek-chat",
        "mistral:mistral-large-latest",
        "gemini:gemini-2.5-flash",
    ],
)
def test_a_preset_has_its_prices(name):
    assert resolve(name).prices(1).output > 0
