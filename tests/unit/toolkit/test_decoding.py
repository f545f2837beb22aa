"""Lists and objects that a model sends as strings of JSON."""

import json
from dataclasses import dataclass
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel
from temporalio import activity

from outlast import InvalidInput, tool
from outlast.toolkit.decoding import decode_arguments
from outlast.toolkit.schemas import SchemaSignature


class Node(BaseModel):
    name: str = ""
    children: list["Node"] = []


@dataclass
class Order:
    items: list[int]


def read(hint, value):
    def take(items): ...

    take.__annotations__ = {"items": hint}
    return tool(take).signature.validate({"items": value})["items"]


@pytest.mark.parametrize(
    ("hint", "sent", "wanted"),
    [
        (list[int], "[1, 2]", [1, 2]),
        (list[int] | None, " [1, 2]\n", [1, 2]),
        (dict[str, list[int]], '{"a": "[1]"}', {"a": [1]}),
        (tuple[str, set[int]], ["[1]", "[1]"], ("[1]", {1})),
        (list[Order], ['{"items": "[1]"}'], [Order([1])]),
        (Node, {"name": "[]", "children": '["{}"]'}, Node(name="[]", children=[Node()])),
        (list[str], '["[1]"]', ["[1]"]),
        (list[int] | str, "[1, 2]", "[1, 2]"),
        (Any, "[1, 2]", "[1, 2]"),
        (dict[str, Any], '{"a": "[1]"}', {"a": "[1]"}),
    ],
)
def test_a_string_is_decoded_only_where_no_string_will_do(hint, sent, wanted):
    assert read(hint, sent) == wanted


@pytest.mark.parametrize(
    ("hint", "sent", "why"),
    [
        (list[float], "[NaN]", "NaN is not a JSON number"),
        (list[float], "[1e999]", "not a JSON number"),
        (list[int], "[true]", "true is not a number"),
        (list[Any], "[" * 64 + "]" * 64, "nested more than 64"),
        (list[Any], "[" * 5000 + "]" * 5000, "nested"),
        (list[int], "[1, 2", "valid array"),
        (list[int], '{"a": 1}', "valid array"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_decoded_is_checked_like_any_argument(hint, sent, why):
    with pytest.raises(InvalidInput, match=why):
        read(hint, sent)


def test_an_activitys_record_and_a_servers_schema_are_read_alike():
    @activity.defn
    def place(order: Order): ...

    schema = {
        "properties": {"a": {"$ref": "#/definitions/a"}, "b": {"type": ["array", "string"]}},
        "definitions": {"a": {"type": "object", "anyOf": [{"required": ["x"]}, {"required": ["y"]}]}},
    }
    server = SchemaSignature("", schema)

    assert tool(place).signature.validate({"items": "[1]"}) == {"order": Order([1])}
    assert server.validate({"a": '{"x": 1}', "b": "[1]"}) == {"a": {"x": 1}, "b": "[1]"}
    with pytest.raises(InvalidInput, match="NaN"):
        server.validate({"a": '{"x": NaN}'})


VALUES = st.recursive(
    st.integers() | st.sampled_from(["a", "[1]", "{}"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(VALUES, st.randoms(use_true_random=False))
def test_a_value_comes_back_whichever_of_its_lists_and_objects_are_encoded(value, random):
    def schema(value):
        if isinstance(value, dict):
            return {"type": "object", "properties": {key: schema(each) for key, each in value.items()}}
        if isinstance(value, list):
            return {"anyOf": [{"type": "array", "prefixItems": list(map(schema, value))}, {"type": "null"}]}
        return {"type": "string" if isinstance(value, str) else "integer"}

    def sent(value):
        if not isinstance(value, dict | list):
            return value
        whole = {k: sent(v) for k, v in value.items()} if isinstance(value, dict) else list(map(sent, value))
        return json.dumps(whole) if random.random() < 0.5 else whole

    assert decode_arguments({"v": sent(value)}, schema({"v": value})) == {"v": value}
