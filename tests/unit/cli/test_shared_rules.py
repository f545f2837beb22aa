"""What Python, the command line and the console share: wording, signals, rules for resuming, and types."""

import inspect
import tomllib
from dataclasses import fields
from pathlib import Path
from typing import Literal, Unpack, get_args, get_origin, is_typeddict

import pytest
from typer.main import get_command

from outlast import ChildRun, InvalidInput, OpenRequest, Run, RunLive, Runs, run_agent, start_agent
from outlast.cli.app import app
from outlast.client.runs import ListFilter
from outlast.core.log import entries as e
from outlast.core.protocol.continuing import RunFacts, why_not
from outlast.core.protocol.inputs import RunInput, RunOptions
from outlast.core.protocol.signal_methods import PLAIN_SIGNALS
from outlast.core.protocol.signals import SIGNALS, Decision, DecisionDetails, Signed
from outlast.presentation import describe_entry
from outlast.store import RunFilter

ENDED = RunFacts("r", None, begun=True, ended=True, turns=2)


@pytest.mark.parametrize(
    ("action", "changes", "turn", "kind", "words"),
    [
        ("resume", {}, None, type(None), ""),
        ("fork", {"ended": False}, 2, type(None), ""),
        ("fork", {}, 3, InvalidInput, "has 2 turns"),
        ("resume", {"ended": False}, None, RunLive, "has not ended"),
        ("resume", {"ended": False, "begun": False}, None, RunLive, "has not ended"),
        ("resume", {"begun": False}, None, InvalidInput, "never began, so there is nothing to resume"),
        ("fork", {"begun": False, "ended": False}, None, InvalidInput, "has not begun"),
        ("resume", {"root_id": "top", "ended": False}, None, InvalidInput, 'its root, "top"'),
        ("fork", {"root_id": "top"}, 3, InvalidInput, 'its root, "top"'),
    ],
)
def test_only_a_root_that_has_begun_is_forked_or_once_ended_resumed(action, changes, turn, kind, words):
    error = why_not(action, ENDED._replace(**changes), turn)
    assert (type(error), words in str(error)) == (kind, True)


def test_a_new_entry_by_a_person_reads_well_with_no_case_of_its_own():
    class HandedOver(e.Paused.__base__):
        kind: Literal["hand_over"] = "hand_over"

    shown = describe_entry(HandedOver(by="ana", via="cli", reason="lunch"))
    assert (shown.word, shown.headline, shown.minor) == ("handed over", "by ana via cli (lunch)", False)
    words = [
        describe_entry(each).word for each in (e.Paused(), e.Unpaused(), e.Woken(), e.Steered(text="Go."))
    ]
    assert words == ["paused", "unpaused", "woken", "steered"]


@pytest.mark.parametrize("name", PLAIN_SIGNALS)
def test_a_plain_signal_has_a_payload_a_method_and_a_command(name):
    assert SIGNALS[name] is Signed
    assert getattr(Run, name) is getattr(ChildRun, name)
    assert getattr(Run, name).__doc__.startswith(get_command(app).commands[name].help)


def test_a_type_checker_knows_every_keyword_of_the_client_and_of_records():
    """This is what makes mypy refuse a typo. Running mypy itself with no cache is too slow for a test."""
    classes = (Runs, Run, OpenRequest, ChildRun)
    methods = [each for kind in classes for name, each in vars(kind).items() if not name.startswith("_")]
    open_ended = [
        parameter.annotation
        for function in filter(inspect.isfunction, (run_agent, start_agent, *methods))
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind is parameter.VAR_KEYWORD
    ]
    assert {get_origin(each) for each in open_ended} == {Unpack}
    assert all(is_typeddict(*get_args(each)) for each in open_ended)
    assert ListFilter.__annotations__.keys() == {field.name for field in fields(RunFilter)}
    assert RunOptions.__annotations__.keys() <= RunInput.model_fields.keys()
    assert DecisionDetails.__annotations__.keys() <= Decision.model_fields.keys()
    tools = tomllib.loads((Path(__file__).parents[3] / "pyproject.toml").read_text())["tool"]
    assert "pydantic.mypy" in tools["mypy"]["plugins"]
    assert tools["pydantic-mypy"]["init_forbid_extra"]
