"""A prompt as one request, cut to what the model and its server take."""

import json
from dataclasses import dataclass, replace

from outlast.core.context.messages import Prompt, ToolSpec, size_of

from ._wire.base import Target, Wire, encode
from ._wire.dialects import Dialect, Json
from .attachments import Fitted, fit
from .endpoint import Endpoint
from .facts import Facts
from .settings import ModelSettings
from .vendors import Vendor

_LEAST_IMAGE_BYTES = 50_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Request:
    """`schema` is the hash of a schema that is sent. `loads_tools` says that the prompt's tools can grow."""

    target: Target
    body: list[bytes]
    fitted: Fitted
    schema: int | None
    loads_tools: bool

    @property
    def size(self) -> int:
        return sum(map(len, self.body))


async def prepare(
    prompt: Prompt, model: str, vendor: Vendor, endpoint: Endpoint, facts: Facts, settings: ModelSettings
) -> Request:
    as_at_home = endpoint.own or (facts.completion_limit and vendor.name == "openai-chat")
    wire, dialect = vendor.wire, vendor.dialect if as_at_home else vendor.elsewhere or vendor.dialect
    if prompt.forbid_tools and not dialect.forbids_tools:
        prompt = replace(prompt, tools=())
    if not facts.takes_patterns:
        prompt = replace(prompt, tools=[_without_patterns(tool) for tool in prompt.tools])
    output_format, schema = _output_format(prompt, wire, facts)
    if output_format and facts.schema != "with_tools":
        prompt = replace(prompt, tools=())
    target = Target(
        model=model,
        server=endpoint.origin,
        limit=_limit(prompt, dialect, facts, settings),
        dialect=dialect,
        settings=settings,
        facts=facts,
        output_format=output_format,
    )
    limits = facts.media or dialect.media
    most = min(facts.request_bytes or limits.request_bytes, limits.request_bytes)
    if facts.request_bytes:
        limits = replace(limits, image_bytes=min(limits.image_bytes, max(most // 2, _LEAST_IMAGE_BYTES)))
    if not dialect.document:
        facts = replace(facts, documents=False)
    # The room is a fixed share, so that growing text does not change which media fit at every turn.
    room = most * 3 // 4
    while True:
        fitted = await fit(prompt.messages, limits, facts, room)
        body = wire.body(replace(prompt, messages=fitted.messages), target)
        request = Request(
            target=target, body=body, fitted=fitted, schema=schema, loads_tools=prompt.loads_tools
        )
        if not fitted.has_media or request.size <= most:
            return request
        room //= 2


def _without_patterns(tool: ToolSpec) -> ToolSpec:
    """The model is told of each pattern in words, and the tool still checks it."""

    def in_words(node: Json) -> Json:
        if "type" in node and isinstance(node.get("pattern"), str):
            rule = f"It must match the pattern {node.pop('pattern')}"
            node["description"] = f"{node.get('description', '')} {rule}".lstrip()
        return node

    parameters = json.loads(json.dumps(tool.parameters), object_hook=in_words)
    return ToolSpec(name=tool.name, description=tool.description, parameters=parameters)


def _output_format(prompt: Prompt, wire: Wire, facts: Facts) -> tuple[Json | None, int | None]:
    """On a server that cannot mix the two, a schema stops the model from ever calling a tool."""
    if prompt.output_schema is None or facts.schema == "no":
        return None, None
    if prompt.tools and facts.schema == "alone" and not prompt.schema_over_tools:
        return None, None
    schema = encode(prompt.output_schema)
    output_format = None if hash(schema) in facts.refused else wire.output_format(schema, facts)
    return output_format, hash(schema) if output_format else None


def _limit(prompt: Prompt, dialect: Dialect, facts: Facts, settings: ModelSettings) -> int | None:
    asked = min(filter(None, (prompt.max_output_tokens, settings.max_output_tokens)), default=None)
    if not (asked := asked or (dialect.default_limit and (facts.max_output or dialect.default_limit))):
        return None
    room = facts.room
    if facts.total_tokens and not room:
        # A cautious guess at the prompt's tokens. If it is too low, the server states the real count.
        size = len(prompt.instructions) + size_of(prompt.messages) + sum(tool.size for tool in prompt.tools)
        room = max(facts.total_tokens - size // 3, facts.total_tokens // 8)
    return max(min(filter(None, (asked, facts.max_output, room))), dialect.least_limit)
