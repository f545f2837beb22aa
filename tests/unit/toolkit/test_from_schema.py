from functools import partial

import pytest

from integration.models.loopback import Loopback
from outlast import InvalidInput, Tool, ToolContext

ORDER = {
    "type": "object",
    "properties": {"ids": {"type": "array", "items": {"pattern": "^(?!0)"}}},
    "required": ["ids"],
}


def refund(ctx: ToolContext, ids, bank="ours", force=False, **more):
    """Refunds orders."""
    return ctx.run_id, ids, force, more


async def test_the_function_gets_checked_arguments_and_the_context():
    made = Tool.from_schema(refund, ORDER)
    assert (made.name, made.spec.description, made.spec.parameters) == ("refund", "Refunds orders.", ORDER)
    assert (made.must_not_repeat, made.sends, made.private) == (True, True, True)
    values = made.signature.validate({"ids": '["1"]'})
    assert await made.run(ToolContext(run_id="r"), values) == ("r", ["1"], False, {})
    other = Tool.from_schema(refund, ORDER, name="look", description="Looks.", read_only=True, timeout=3)
    assert (other.name, other.spec.description, other.sends, other.timeout.seconds) == (
        "look",
        "Looks.",
        False,
        3,
    )


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "'ids' is a required property"),
        ({"ids": ["01"]}, "ids.0: '01' does not match"),
        ({"ids": [], "force": True}, 'Unknown argument "force"'),
    ],
)
def test_arguments_that_do_not_fit_the_schema_are_refused(arguments, problem):
    for schema in (ORDER, {"anyOf": [{"$ref": "#/$defs/order"}], "$defs": {"order": ORDER}}):
        with pytest.raises(InvalidInput, match=None if "anyOf" in schema else problem):
            Tool.from_schema(refund, schema).signature.validate(arguments)
        assert Tool.from_schema(refund, schema).signature.validate({"ids": []}) == {"ids": []}


def test_an_open_schema_takes_any_argument_but_the_context_and_what_is_bound():
    check = Tool.from_schema(
        partial(refund, bank="x"), ORDER | {"additionalProperties": {}}
    ).signature.validate
    assert check({"ids": [], "note": 1}) == {"ids": [], "note": 1}
    for name in ("ctx", "bank"):
        with pytest.raises(InvalidInput, match=f'Unknown argument "{name}"'):
            check({"ids": [], name: 1})


@pytest.mark.parametrize(
    ("schema", "problem"),
    [
        ({"type": "string"}, "schema of an object"),
        ("{}", "as a dict"),
        ({"properties": {"ids": {"type": "list"}}}, 'Tool "refund" cannot be used: its schema is not valid'),
        ({"properties": {"ctx": {}}}, 'cannot set "ctx"'),
    ],
)
def test_a_schema_that_cannot_be_used_is_refused_at_once(schema, problem):
    with pytest.raises(InvalidInput, match=problem):
        Tool.from_schema(refund, schema)


async def test_a_remote_reference_is_not_fetched():
    async with Loopback() as server:
        made = Tool.from_schema(refund, {"properties": {"ids": {"$ref": f"{server.url}/ids.json"}}})
        with pytest.raises(InvalidInput, match="not part of it"):
            made.signature.validate({"ids": []})
        assert server.handlers == []
