import jsonschema

from outlast.models._wire.schemas import tool_parameters

BY_ID = {"properties": {"id": {"type": "integer"}, "how": {"const": "id"}}, "required": ["id", "how"]}

BY_NAME = {
    "properties": {"name": {"$ref": "#/oneOf/0/properties/id"}, "how": {"const": "name"}},
    "required": ["how"],
}

EITHER = {"oneOf": [BY_ID, {"$ref": "#/$defs/name"}], "$defs": {"name": BY_NAME}}


def test_the_merged_schema_takes_what_each_alternative_took():
    valid = jsonschema.Draft202012Validator(tool_parameters(EITHER)).is_valid
    given = [{"how": "id", "id": 1}, {"how": "name", "name": 1}, {"how": "name", "name": "x"}, {"id": 1}]
    assert [valid(each) for each in given] == [True, True, False, False]


def test_a_schema_that_refers_to_itself_or_is_malformed_is_still_merged():
    merged = tool_parameters({"allOf": [{"$ref": "#"}, BY_ID, True], "anyOf": 7})
    assert (merged["required"], "anyOf" in merged) == (["how", "id"], False)
