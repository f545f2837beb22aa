"""Schemas of tools and of typed answers."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field, TypeAdapter

from integration.models.loopback import HELLO, Heard
from outlast.models import ModelSettings, ToolSpec, resolve

CURRENT = {"anthropic": "claude-sonnet-5-5", "openai": "gpt-6.1-sol", "openai-chat": "gpt-5.6"}
TOOLS = [ToolSpec(name="f", description="", parameters={"type": "object"})]


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1)


class Dog(BaseModel):
    kind: Literal["dog"]
    format: str


class Home(BaseModel):
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    cat: Cat = Field(description="Theirs.")


class Defaulted(BaseModel):
    note: str = "none"


class Counts(BaseModel):
    counts: dict[str, int]


class Anything(BaseModel):
    value: Any


class Tree(BaseModel):
    children: list["Tree"]


def typed(kind, **more):
    return replace(HELLO, output_schema=TypeAdapter(kind).json_schema(), **more)


def format_of(request):
    body = request.body
    inner = body.get("text") or body.get("output_config") or {}
    return body.get("response_format", {}).get("json_schema") or inner.get("format")


@pytest.mark.parametrize(
    ("kind", "openai", "anthropic"),
    [
        (Home, "strict", "strict"),
        (Defaulted, "loose", "strict"),
        (Counts, "loose", None),
        (Anything, "loose", None),
        (Tree, "strict", None),
        (list[int], None, "strict"),
        (tuple[int, str], None, None),
    ],
)
async def test_an_answers_schema_is_strict_where_that_keeps_its_meaning(send, wire, kind, openai, anthropic):
    request = await send(wire, typed(kind, tools=TOOLS), name=CURRENT[wire])
    sent = format_of(request)
    assert (sent and ("strict" if sent.get("strict", True) else "loose")) == (
        anthropic if wire == "anthropic" else openai
    )
    assert request.body["tools"]


async def test_a_strict_schema_takes_the_same_answers_in_the_vendors_keywords(send, wire):
    request = await send(wire, typed(Home), name=CURRENT[wire])
    schema, cat = format_of(request)["schema"], {"kind": "cat", "lives": 9}
    valid = jsonschema.Draft202012Validator(schema).is_valid
    assert valid({"pet": {"kind": "dog", "format": "big"}, "cat": cat})
    assert not valid({"pet": cat | {"more": 1}, "cat": cat})
    assert schema["properties"]["cat"] == {"$ref": "#/$defs/Cat"}
    assert (b"oneOf" in request.raw, b"minimum" in request.raw) == (False, wire != "anthropic")


@pytest.mark.parametrize(
    ("more", "schema", "tools"),
    [
        ({}, True, False),
        ({"tools": TOOLS}, False, True),
        ({"tools": TOOLS, "schema_over_tools": True}, True, False),
    ],
)
async def test_an_unknown_model_gets_a_schema_or_tools_and_never_both(send, wire, more, schema, tools):
    request = await send(wire, typed(Cat, **more))
    assert (bool(format_of(request)), "tools" in request.body) == (schema, tools)


async def test_a_refused_schema_is_left_out_from_then_on(server, send, wire):
    server.refuse = lambda request: b"lives" in request.raw and (400, "This response_format is unavailable")
    for kind in (Cat, Cat, Dog):
        await send(wire, typed(kind))
    assert [bool(format_of(request)) for request in server.requests] == [True, False, False, True]


BY_ID = {"properties": {"id": {"type": "integer"}, "how": {"const": "id"}}, "required": ["id", "how"]}


@pytest.mark.parametrize("key", ["oneOf", "anyOf", "allOf"])
async def test_a_tool_with_alternatives_at_its_top_level_is_taken(vendor, wire, key):
    settings = ModelSettings(base_url=f"{vendor.url}/v1", reasoning_effort="none")
    tool = ToolSpec(name="f", description="", parameters={key: [BY_ID]})
    await resolve(f"{wire}:{CURRENT[wire]}", settings).complete(replace(HELLO, tools=[tool]), Heard())
    assert (vendor.invalid, b'"id":{"type":"integer"}' in vendor.requests[0].raw) == ([], True)
