"""How a `provider:name` becomes a model, and what a fallback inherits."""

from outlast.base.errors import InvalidInput
from outlast.base.text import clip, scrub, suggest

from .hosted import NAME_LIMIT, HostedModel
from .protocol import Model, is_model
from .settings import ModelSettings
from .vendors import VENDORS


def resolve(model: str | Model, settings: ModelSettings | None = None) -> Model:
    """The model for a `provider:name`. A `Model` is returned as it is, unless it has `with_settings`."""
    if not isinstance(settings, ModelSettings | None):
        raise InvalidInput(f"A model's settings are a ModelSettings, not {type(settings).__name__}.")
    if not isinstance(model, str):
        if is_model(model):
            adopt = getattr(model, "with_settings", None)
            return adopt(settings) if adopt and settings else model
        if type(model).__module__.startswith("pydantic_ai."):
            raise InvalidInput("Pass a Pydantic AI model through outlast.adapters.pydantic_ai.model(...).")
        raise InvalidInput(f'A model is a "provider:name" or a Model, not {type(model).__name__}.')
    provider, name = _split(model)
    shown = clip(scrub(model), 100)
    if not name:
        raise InvalidInput(
            f'Model "{shown}" needs both a provider and a name. Write "openai:NAME", "anthropic:NAME" or '
            f'"openai-chat:NAME". The providers are {", ".join(VENDORS)}.'
        )
    if provider not in VENDORS:
        raise InvalidInput(f'Model "{shown}" has an unknown provider. {suggest(provider.lower(), VENDORS)}')
    if len(name) > NAME_LIMIT or not name.isprintable():
        raise InvalidInput(f"Model {shown!r} needs a name of at most {NAME_LIMIT} printable characters.")
    return HostedModel(VENDORS[provider], name, settings or ModelSettings())


def with_fallbacks(model: str | Model, settings: ModelSettings) -> tuple[Model, ...]:
    """The model and then its fallbacks. One that `resolve` made brings its own."""
    first = resolve(model, settings)
    models = [first]
    if isinstance(first, HostedModel) and first.settings is not settings:
        models += with_fallbacks(first, first.settings)[1:]
    provider = first.vendor.name if isinstance(first, HostedModel) and first.settings is settings else None
    for fallback in settings.fallbacks:
        if isinstance(fallback, str) and _split(fallback)[0] == provider:
            # It stays behind the same gateway, or the conversation would go where the user did not send it.
            inherited = settings.replace(prices=None, fallbacks=())
        else:
            inherited = ModelSettings(
                max_output_tokens=settings.max_output_tokens,
                reasoning_effort=settings.reasoning_effort,
                idle_timeout=settings.idle_timeout,
            )
        models += with_fallbacks(fallback, inherited)
    return tuple(models)


def _split(model: str) -> tuple[str, str]:
    provider, _, name = model.partition(":")
    return provider.strip(), name.strip()
