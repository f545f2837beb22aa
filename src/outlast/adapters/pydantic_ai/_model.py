"""A Pydantic AI model as a `Model`."""

import asyncio
import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any, cast

from pydantic_ai import ToolDefinition, direct, models
from pydantic_ai import messages as m
from pydantic_ai.exceptions import ContentFilterError, UserError
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.usage import RequestUsage

from outlast.base.errors import InvalidInput
from outlast.base.text import clip, scrub
from outlast.core.context.messages import Prompt, Reply
from outlast.core.spending.usage import Prices
from outlast.models._wire.base import encode
from outlast.models._wire.draft import Draft
from outlast.models._wire.schemas import anthropic_format, tool_parameters
from outlast.models.attachments import fit
from outlast.models.catalog import look_up, prices_of
from outlast.models.facts import MediaLimits, facts_of
from outlast.models.protocol import Model, ModelError, Stream
from outlast.models.refusals import leave_out_file
from outlast.models.settings import ModelSettings

from ._clients import is_boto, one_request
from ._failures import redactor_for, to_model_error
from ._messages import to_messages, without_calls
from ._replies import is_cut_off, take_event, text_of, to_reply, usage_of

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

# The price list knows a vendor by its address, and a cloud's prices hold behind a private endpoint too.
_CLOUDS = {
    "azure": "https://openai.azure.com",
    "bedrock": "https://bedrock-runtime.us-east-1.amazonaws.com",
    "google-cloud": "https://aiplatform.googleapis.com",
}
# What fits the strictest of the clouds.
_MOST_IMAGES, _MEDIA_BYTES = 20, 15_000_000
_STALE_REASONING = re.compile(
    r"thinking|signature|encrypted|different conversation|type 'reasoning'", re.IGNORECASE
)
_REFUSED_SCHEMA = re.compile(
    r"schema|output_?config|response_?(format|mime)|structured output", re.IGNORECASE
)


def model(source: models.Model | str, settings: ModelSettings | None = None) -> Model:
    """A Pydantic AI model, or its name there, as an agent's `model` or as a fallback.

    Args:
        settings: They come before the Pydantic AI model's own. Unset: the agent's.
    """
    if not isinstance(source, models.Model | str):
        raise InvalidInput(
            f"This adapter takes a Pydantic AI model or its name, not {type(source).__name__}."
        )
    if not isinstance(settings, ModelSettings | None):
        raise InvalidInput("These settings are Outlast's ModelSettings. Give Pydantic AI's to its own model.")
    if settings and settings.fallbacks:
        raise InvalidInput("Give the fallbacks in the agent's settings.")
    try:
        return _Adapted(models.infer_model(source), settings)
    except (UserError, ImportError) as error:
        raise InvalidInput(f"Pydantic AI cannot make this model: {error}") from None


class _Adapted:
    def __init__(self, source: models.Model, settings: ModelSettings | None) -> None:
        self._source = self._inner = source
        while isinstance(self._inner, WrapperModel):
            self._inner = self._inner.wrapped
        if isinstance(self._inner, FallbackModel):
            raise InvalidInput(
                "A FallbackModel would hide which model is billed. Adapt each of its models, "
                "and give all but the first as the `fallbacks` of the agent's settings."
            )
        self._has_settings, self._settings = settings is not None, settings or ModelSettings()
        self._own: dict[str, Any] = dict(source.settings or {})
        self._facts = facts_of(source.model_name)
        self.name = f"{source.system}:{source.model_name}"
        self._origin = f"pydantic-ai/{self.name}"
        self._client = getattr(self._inner, "client", None)
        self._boto = is_boto(self._client)
        for name in ("base_url", "api_key", "api_key_env", *(["body"] if self._boto else [])):
            if getattr(self._settings, name):
                raise InvalidInput(
                    f'Model "{self.name}" takes no {name} setting. Set that up in Pydantic AI.'
                )

    def __repr__(self) -> str:
        return f"pydantic_ai.model({self.name!r})"

    @property
    def settings(self) -> ModelSettings:
        return self._settings

    def with_settings(self, settings: ModelSettings) -> Model:
        return self if self._has_settings else _Adapted(self._source, settings)

    @property
    def context_window(self) -> int | None:
        return self._source.context_window or ((entry := self._entry()) and entry.context_window) or None

    @property
    def max_output_tokens(self) -> int | None:
        return min(filter(None, (self._facts.max_output, self._chosen_limit)), default=None)

    @property
    def _chosen_limit(self) -> int | None:
        return self._settings.max_output_tokens or self._own.get("max_tokens")

    def prices(self, input_tokens: int) -> Prices | None:
        if self._settings.prices or not (entry := self._entry()):
            return self._settings.prices
        given = self._own | self._settings.body
        options = {
            name: value
            for name in ("service_tier", "speed")
            for key, value in given.items()
            if key.endswith(name)
        }
        return prices_of(entry, input_tokens, options)

    def _entry(self) -> "ModelInfo | None":
        system = self._source.system
        address = _CLOUDS.get(system) or self._source.base_url or ""
        return look_up(
            system if system in ("openai", "anthropic") else None, address, self._source.model_name
        )

    async def complete(self, prompt: Prompt, stream: Stream) -> Reply:
        """A request that is refused for old reasoning, a schema or a file is sent again without that."""
        facts = self._facts if self._reads_pdfs() else replace(self._facts, documents=False)
        limits = replace(facts.media or MediaLimits(), images=_MOST_IMAGES)
        echoes = any(each.role == "assistant" and each.echo for each in prompt.messages)
        native = self._takes_schema(prompt)
        while True:
            draft, fitted = Draft(stream, None), await fit(prompt.messages, limits, facts, _MEDIA_BYTES)
            sent = replace(prompt, messages=fitted.messages)
            if prompt.forbid_tools and self._boto:
                # Bedrock cannot forbid the tools that it is given, and must be given those of past calls.
                sent = replace(prompt, messages=without_calls(fitted.messages), tools=())
            try:
                return await self._request(sent, draft, echoes=echoes, native=native)
            except ContentFilterError as refusal:
                return Reply(
                    stop="refusal", stop_reason="content_filter", refusal=self._clean(refusal.message)
                )
            except Exception as raised:
                error = raised if isinstance(raised, ModelError) else to_model_error(raised)
            mendable, said = error.kind == "bad_request" and not draft.begun, str(error)
            error.args, error.__context__ = (f"{self.name}: {self._clean(said)}",), None
            if mendable and echoes and _STALE_REASONING.search(said):
                echoes = False
            elif mendable and native and _REFUSED_SCHEMA.search(said):
                native = False
            elif mendable and (fewer := leave_out_file(error, fitted, facts)):
                facts = fewer
            else:
                raise error

    def _clean(self, text: str) -> str:
        """Redaction comes first, as a cut could split a key."""
        added = [
            self._settings.headers,
            self._settings.body,
            self._own.get("extra_headers"),
            self._own.get("extra_body"),
        ]
        return clip(" ".join(scrub(redactor_for(self._client, added).error(text)).split()), 1000)

    def _reads_pdfs(self) -> bool:
        profile: Any = self._source.profile
        flags = ["supports_document_input"]
        if any(kind.__name__ == "OpenAIChatModel" for kind in type(self._inner).__mro__):
            flags.append("openai_chat_supports_document_input")
        return all(profile.get(flag, True) for flag in flags)

    def _takes_schema(self, prompt: Prompt) -> bool:
        """Otherwise the instructions state the schema, and the loop checks the answer."""
        schema, support = prompt.output_schema, self._facts.schema
        if not schema or schema.get("type") != "object" or not anthropic_format(encode(schema)):
            return False
        fits = support == "with_tools" or (
            support == "alone" and (not prompt.tools or prompt.schema_over_tools)
        )
        return fits and bool(self._source.profile.get("supports_json_schema_output"))

    def _options(self, prompt: Prompt) -> dict[str, Any]:
        ours, asked = self._settings, prompt.max_output_tokens or self._chosen_limit
        options: dict[str, Any] = {"cache": True, **self._own}
        if asked:
            options["max_tokens"] = min(asked, self.max_output_tokens or asked)
        if ours.temperature is not None:
            options["temperature"] = ours.temperature
        if ours.reasoning_effort:
            options["thinking"] = ours.reasoning_effort != "none" and ours.reasoning_effort
        for name, added in (("extra_headers", ours.headers), ("extra_body", ours.body)):
            if added:
                options[name] = {**options.get(name, {}), **added}
        if not self._boto:
            options["max_retries"] = 0
        if prompt.forbid_tools and prompt.tools:
            options["tool_choice"] = "none"
        return options

    async def _request(self, prompt: Prompt, draft: Draft, *, echoes: bool, native: bool) -> Reply:
        if native and self._facts.schema != "with_tools":
            prompt = replace(prompt, tools=())
        messages = to_messages(prompt.messages, self._origin if echoes else None)
        given: dict[str, Any] = {
            "model_settings": self._options(prompt),
            "model_request_parameters": _parameters(prompt, native=native),
            "instrument": False,
        }
        idle = self._settings.idle_timeout.total_seconds()
        try:
            async with one_request(self._client), asyncio.timeout(idle) as timer:
                if type(self._inner).request_stream is models.Model.request_stream:
                    response = await direct.model_request(self._source, messages, **given)
                    draft.begin()
                    draft.add_text(text_of(response))
                    return self._reply(response, draft)
                async with direct.model_request_stream(self._source, messages, **given) as events:
                    draft.begin()
                    async for event in events:
                        timer.reschedule(asyncio.get_running_loop().time() + idle)
                        take_event(event, draft)
                        draft.set_usage(usage_of(events.usage))
                    response = events.get()
        except TimeoutError:
            if not timer.expired():
                raise
            advice = "If the model thinks in silence for longer, raise idle_timeout."
            raise ModelError(
                "connection", f"Nothing of the reply came for {idle:g} seconds. {advice}"
            ) from None
        if is_cut_off(events, response):
            raise ModelError("connection", "The stream ended before the reply did.")
        return self._reply(response, draft)

    def _reply(self, response: m.ModelResponse, draft: Draft) -> Reply:
        return to_reply(response, draft, self._origin).replace(prices=self._prices_for(response.usage))

    def _prices_for(self, usage: RequestUsage) -> Prices | None:
        """What is cached for an hour costs twice as much as other input."""
        if (
            self._settings.prices
            or not usage.cache_write_1h_tokens
            or not (prices := self.prices(usage.input_tokens))
        ):
            return None
        share = usage.cache_write_1h_tokens / max(usage.cache_write_tokens, usage.cache_write_1h_tokens)
        return prices.replace(
            cache_write=share * 2 * prices.input + (1 - share) * (prices.cache_write or prices.input)
        )


def _parameters(prompt: Prompt, *, native: bool) -> models.ModelRequestParameters:
    return models.ModelRequestParameters(
        instruction_parts=[m.InstructionPart(prompt.instructions)] if prompt.instructions else [],
        function_tools=[
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool_parameters(tool.parameters),
            )
            for tool in prompt.tools
        ],
        output_mode="native" if native else "text",
        output_object=OutputObjectDefinition(cast(Any, prompt.output_schema), name="answer")
        if native
        else None,
    )
