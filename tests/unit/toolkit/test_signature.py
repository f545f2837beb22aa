import enum
import json
import socket
import subprocess
import sys
from dataclasses import dataclass
from datetime import date
from functools import partial, wraps
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from outlast.base.errors import InvalidInput
from outlast.toolkit import ToolContext, tool
from outlast.toolkit.results import render
from outlast.toolkit.signature import FunctionSignature


class Size(enum.Enum):
    SMALL = "small"


class Item(BaseModel):
    title: str
    weight: float = 0


@dataclass
class Box:
    items: list[Item]


def order(
    ctx: "ToolContext",
    count: Annotated[int, Field(ge=1, description="How many.")],
    size: "Size" = Size.SMALL,
    box: Box | None = None,
    day: date | None = None,
    price: float = Field(1.0, description="Each."),
    gift: bool = False,
) -> "Missing": ...  # noqa: F821


@pytest.mark.parametrize(
    "doc",
    [
        "Find it.\n\nArgs:\n    key: The\n        key.\n    gone: Stale.\n",
        "Find it.\nArgs:\n    key (str): The key.\n",
        "Find it.\n\nParameters\n----------\nkey : str\n    The key.\n",
        "Find it.\n\n:param key: The key.\n:type key: str\n",
    ],
)
def test_each_docstring_style_describes_the_parameters_quietly(doc, caplog):
    def find(key: str): ...

    find.__doc__ = doc
    signature = FunctionSignature(find)
    assert signature.description == "Find it."
    assert signature.schema["properties"] == {"key": {"type": "string", "description": "The key."}}
    assert not caplog.records


def test_the_schema_has_no_titles_and_no_context():
    signature = FunctionSignature(order)
    assert signature.contexts == ("ctx",)
    assert signature.schema["required"] == ["count"]
    assert signature.schema["properties"]["price"]["description"] == "Each."
    assert json.dumps(signature.schema).count('"title":') == 1  # the field of that name


def test_arguments_become_python_values_with_defaults():
    given = {
        "count": "3",
        "size": "small",
        "box": {"items": [{"title": "nan"}]},
        "day": "2030-01-02",
        "gift": True,
    }
    assert FunctionSignature(order).validate(given) == {
        "count": 3,
        "size": Size.SMALL,
        "box": Box([Item(title="nan")]),
        "day": date(2030, 1, 2),
        "price": 1.0,
        "gift": True,
    }


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"cuont": 1}, 'Did you mean "count"'),
        ({"ctx": {}}, 'Unknown argument "ctx"'),
        ({"count": True}, "count: true is not a number"),
        ({"count": 1.5}, "count"),
        ({"count": 0}, "greater than"),
        ({"price": float("nan")}, "not finite"),
        ({"price": "NaN"}, "price"),
        ({"box": {"items": [{"title": "a", "weight": "inf"}]}}, "weight"),
        ({"box": {"items": [{"title": "a", "weight": False}]}}, "weight"),
    ],
)
def test_bad_arguments_are_refused_with_the_cause(arguments, cause):
    with pytest.raises(InvalidInput, match=cause):
        FunctionSignature(order).validate({"count": 1, **arguments})


def test_names_that_pydantic_uses_are_ordinary_parameters():
    def clash(schema: int, json: int, model_config: int, _x: int, p1: int, self: int): ...

    given = {"schema": 1, "json": 2, "model_config": 3, "_x": 4, "p1": 5, "self": 6}
    assert FunctionSignature(clash).validate(given) == given


async def test_what_a_method_or_partial_binds_is_hidden_from_the_model():
    class Shop:
        async def buy(self, tenant: str, size: "Size", key: str, ctx: ToolContext | None = None):
            return tenant, size, key, ctx.run_id

    made = tool(partial(Shop().buy, "acme", key="k"), name="buy")
    assert list(made.spec.parameters["properties"]) == ["size"]
    arguments = made.signature.validate({"size": "small"})
    assert await made.run(ToolContext(run_id="r"), arguments) == ("acme", Size.SMALL, "k", "r")


def test_a_decorated_function_keeps_its_schema():
    assert FunctionSignature(wraps(order)(lambda **kwargs: 0)).schema == FunctionSignature(order).schema


def test_a_parameter_that_a_model_cannot_pass_is_refused_by_name():
    def star(*bad: int): ...
    def stars(**bad: int): ...
    def slash(bad: int, /): ...
    def live(good: int, bad: socket.socket): ...
    def lost(bad: "Missing"): ...  # noqa: F821

    for function in (star, stars, slash, live, lost):
        with pytest.raises(InvalidInput, match=f'"bad" of tool "{function.__name__}"'):
            tool(function)


def test_results_are_rendered_as_text():
    assert [render(value) for value in ("a\ud800", None, 0, b"hi")] == ["a\ufffd", "done", "0", '"hi"']
    assert json.loads(render(Box([Item(title="é")]))) == {"items": [{"title": "é", "weight": 0}]}
    assert json.loads(render({"a": b"\xff", "b": "\ud800"})) == {"a": "_w==", "b": "\ufffd"}


def test_rendering_never_raises():
    class Broken:
        def __repr__(self):
            raise RuntimeError

    loop = []
    loop.append(loop)
    assert render(loop) == "[[...]]"
    assert "Broken" in render([Broken()])


def test_importing_the_toolkit_loads_no_parser_or_search_engine():
    code = "import sys, outlast.toolkit; print({'griffe', 're2', 'pathspec'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
