"""What another framework would fill in is never left to the model. These stand-ins have the real names."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated, Generic, Literal, NamedTuple, NewType, Optional, TypeVar

import pytest
from fastapi import Depends
from pydantic import BaseModel, Field
from typing_extensions import TypeAliasType, TypedDict

from outlast import InvalidInput, Tool, ToolContext, tool

T = TypeVar("T")


@dataclass
class RunContextWrapper(Generic[T]):
    __module__ = "agents.run_context"
    context: T


class InjectedToolArg:
    __module__ = "langchain_core.tools.base"


class InjectedUser(InjectedToolArg):
    pass


User = Annotated[str, InjectedToolArg]


class Query(BaseModel):
    inner: "Query | None" = None
    user: User


class Box(BaseModel, Generic[T]):
    item: T


@dataclass
class Record:
    user: "User"


@dataclass
class Unresolved:
    ctx: "RunContext[int]"  # noqa: F821


class Row(TypedDict):
    user: User


class Pair(NamedTuple):
    user: User


HINTS = [
    RunContextWrapper,
    RunContextWrapper[str],
    Optional[RunContextWrapper[str]],  # noqa: UP045
    "RunContextWrapper[str] | None",
    "RunContext[NotImported]",
    User,
    User | None,
    Annotated[str, Field(max_length=3), InjectedUser()],
    Annotated[str, InjectedUser],
    Annotated[str, Depends(str)],
    dict[str, list[Query]],
    Box[User],
    Record,
    Unresolved,
    Row,
    Pair,
    NewType("Named", RunContextWrapper),
    TypeAliasType("Aliased", User),
    TypeVar("Bound", bound=Query),
    list[ToolContext],
]


def taking(hint):
    def orders(who):
        return who

    orders.__annotations__["who"] = hint
    return orders


@pytest.mark.parametrize("hint", HINTS, ids=range(len(HINTS)))
def test_an_injected_parameter_is_refused_with_what_to_write(hint):
    for make in (tool, partial(Tool.from_schema, schema={})):
        with pytest.raises(
            InvalidInput, match=r'"who" of tool "orders" .* must not set it.*outlast\.ToolContext'
        ):
            make(taking(hint))


def test_a_marker_that_is_the_default_is_refused():
    def orders(who: str = Depends(str)): ...

    with pytest.raises(InvalidInput, match="has Depends"):
        tool(orders)


def test_one_that_a_partial_binds_is_hidden():
    assert tool(partial(taking(User), who="ana"), name="orders").spec.parameters["properties"] == {}


def test_a_type_or_text_that_only_shares_a_name_is_an_ordinary_argument():
    class RunContext(BaseModel):
        note: Annotated[Literal["ToolRuntime"], "InjectedToolArg"]

    assert list(tool(taking(RunContext)).spec.parameters["properties"]) == ["who"]
