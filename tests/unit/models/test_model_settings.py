import pytest

from outlast import Agent, InvalidInput
from outlast.models import ModelSettings, Prices, resolve


@pytest.mark.parametrize(
    "given",
    [
        {"headers": {"x": "hunter\r\nx: y"}},
        {"headers": {"x": "hunter…"}},
        {"headers": {"x: hunter": "y"}},
        {"headers": {"Content-Length": "1"}},
        {"headers": {"a": "hunter", "A": "2"}},
        {"headers": {"x": ""}},
        {"body": {"messages": "hunter"}},
        {"body": {"max_tokens": 1}},
        {"body": {"x": float("nan")}},
        {"body": {"x": {"hunter"}}},
        {"fallbacks": [7]},
        {"reasoning_effort": "hunter"},
        {"temperature": -1},
    ],
)
def test_bad_settings_are_refused_without_being_repeated(given):
    with pytest.raises(ValueError, match=next(iter(given))) as caught:
        ModelSettings(**given)
    assert "hunter" not in str(caught.value)


def test_a_fallback_inherits_from_its_own_provider_and_never_from_another():
    shared = {"max_output_tokens": 9, "reasoning_effort": "low"}
    own = {"base_url": "http://gateway/v1", "api_key_env": "K", "headers": {"a": "b"}, "body": {"c": 1}}
    given = resolve("groq:c", ModelSettings(fallbacks="groq:d"))
    settings = ModelSettings(
        **shared, **own, prices=Prices(input=1, output=1), fallbacks=["openai:b", "anthropic:b", given]
    )
    models = Agent("a", model="openai:a", settings=settings).models
    assert [model.name for model in models] == ["openai:a", "openai:b", "anthropic:b", "groq:c", "groq:d"]
    assert [model.settings for model in models[1:3]] == [
        ModelSettings(**shared, **own),
        ModelSettings(**shared),
    ]
    assert models[3] is given


def test_a_misspelt_fallback_is_refused_when_the_agent_is_made():
    with pytest.raises(InvalidInput, match='Did you mean "groq"'):
        Agent("a", model="openai:a", settings=ModelSettings(fallbacks=["grok:b"]))
