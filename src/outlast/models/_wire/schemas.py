"""JSON schemas, in the forms that vendors take."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

from .dialects import Json

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_BRANCH_REF = re.compile(r'"\$ref": "#/(allOf|anyOf|oneOf)/(\d+)')
_DEFINITION_REF = re.compile(r'"\$ref": "#/\$defs/([^"]+)')

_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_COMMON = {"type", "title", "description", "enum", "const", "required", "additionalProperties"}
_OPENAI = _COMMON | {"pattern", "minItems", "maxItems", "multipleOf"}
_OPENAI |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"}
_REMARKS = {"default", "examples", "discriminator", "deprecated", "readOnly", "writeOnly", "$schema"}


def tool_parameters(schema: Json) -> Json:
    """The schema as one object, since vendors refuse a whole request for alternatives at a tool's top level.

    The object takes all that the alternatives took, and its description states them.
    """
    choices = {key: schema[key] for key in _COMBINATORS if key in schema}
    if not choices:
        return schema
    text = json.dumps(schema)
    flat: Json = json.loads(_BRANCH_REF.sub(r'"$ref": "#/$defs/\1\2', text))
    for key, place in _BRANCH_REF.findall(text):
        for branch in _branches(flat, key)[int(place) :][:1]:
            flat.setdefault("$defs", {})[key + place] = branch
    properties, required = _merged(flat, flat, set())
    rule = f"The arguments must also fit {json.dumps(choices, ensure_ascii=False)}"
    return {key: value for key, value in flat.items() if key not in choices} | {
        "type": "object",
        "description": f"{schema.get('description', '')} {rule}".lstrip(),
        "properties": properties,
        "required": sorted(required),
    }


def _branches(node: Json, key: str) -> list[Any]:
    return node[key] if isinstance(node.get(key), list) else []


def _merged(node: Any, root: Json, followed: set[str]) -> tuple[Json, set[str]]:
    """Every property that some branch has, and those that every alternative requires."""
    if not isinstance(node, dict):
        return {}, set()
    parts = [_merged(branch, root, followed) for branch in _branches(node, "allOf")]
    if isinstance(ref := node.get("$ref"), str) and ref not in followed:
        followed.add(ref)
        parts.append(_merged(_resolve(ref, root), root, followed))
    required = {name for name in _branches(node, "required") if isinstance(name, str)}
    required.update(*(names for _, names in parts))
    for key in ("anyOf", "oneOf"):
        if alternatives := [_merged(branch, root, followed) for branch in _branches(node, key)]:
            required |= set.intersection(*(names for _, names in alternatives))
            parts += alternatives
    shapes: dict[str, Json] = {}
    for properties, _ in parts:
        for name, shape in properties.items():
            shapes.setdefault(name, {})[json.dumps(shape)] = shape
    merged = {
        name: {"anyOf": [*each.values()]} if len(each) > 1 else next(iter(each.values()))
        for name, each in shapes.items()
    }
    return merged | (node["properties"] if isinstance(node.get("properties"), dict) else {}), required


def _resolve(ref: str, root: Json) -> Any:
    node: Any = root
    for step in ref.split("/")[1:]:
        node = node.get(step) if isinstance(node, dict) else None
    return node


class _NotStrict(Exception):
    """The schema says something that constrained decoding would get wrong."""


@lru_cache(maxsize=256)
def openai_format(schema_json: bytes, object_root: bool) -> Json | None:
    """The schema for Responses and Chat Completions, strict where that keeps its meaning."""
    schema = json.loads(schema_json)
    if "$ref" in schema:
        schema |= _resolve(schema.pop("$ref"), schema) or {}
    if schema.get("type") == "object":
        try:
            return {"name": "answer", "schema": _strict(schema, openai=True), "strict": True}
        except _NotStrict:
            pass
    elif object_root:
        return None
    return {"name": "answer", "schema": schema, "strict": False}


@lru_cache(maxsize=256)
def anthropic_format(schema_json: bytes) -> Json | None:
    """Anthropic has only a strict form, without bounds. The loop still checks those."""
    schema = json.loads(schema_json)
    uses = {name: _DEFINITION_REF.findall(json.dumps(each)) for name, each in schema.get("$defs", {}).items()}
    try:
        TopologicalSorter(uses).prepare()
        return {"type": "json_schema", "schema": _strict(schema, openai=False)}
    except (CycleError, _NotStrict):
        return None


def _strict(node: Any, *, openai: bool) -> Json:
    if not isinstance(node, dict) or node.keys().isdisjoint(
        ("type", "$ref", "anyOf", "oneOf", "enum", "const")
    ):
        raise _NotStrict
    strict = dict(_keywords(node, openai=openai))
    kinds = _branches(node, "type") or [node.get("type")]
    if "array" in kinds and ("items" not in node or "prefixItems" in node):
        raise _NotStrict
    if "object" in kinds:
        free = "properties" not in node or node.get("additionalProperties", False) is not False
        if free or "patternProperties" in node:
            raise _NotStrict
        if openai and set(node["properties"]) != set(strict.setdefault("required", [])):
            raise _NotStrict
        strict["additionalProperties"] = False
    # Nothing may stand beside a reference.
    return {key: strict[key] for key in ("$ref", "$defs") if key in strict} if "$ref" in strict else strict


def _keywords(node: Json, *, openai: bool) -> Iterator[tuple[str, Any]]:
    for key, value in node.items():
        if key in ("properties", "$defs"):
            yield key, {name: _strict(each, openai=openai) for name, each in value.items()}
        elif key in ("anyOf", "oneOf"):
            yield "anyOf", [_strict(each, openai=openai) for each in value]
        elif key == "items":
            yield key, _strict(value, openai=openai)
        elif (
            key in (_OPENAI if openai else _COMMON)
            or key == "$ref"
            or (key == "format" and value in _FORMATS)
        ):
            yield key, value
        elif key == "allOf" or (openai and key not in _REMARKS):
            raise _NotStrict
