"""Durations, budgets, labels and words as people type them."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outlast import Budget, Guards, InvalidInput, NotReady, Policy, tool
from outlast.base.labels import read_label_pairs
from outlast.base.records import as_duration
from outlast.checks import Check
from outlast.cli.actions.audits import read_since
from outlast.cli.commands.options import read_labels
from outlast.store.search import words_of
from outlast.toolkit import fetch, shell

NOW = datetime(2030, 1, 1, tzinfo=UTC)
TAKERS = [
    lambda text: Budget(deadline=text).deadline,
    lambda text: Policy(request_timeout=text).request_timeout,
    lambda text: Guards(stall_for=text).stall_for,
    lambda text: tool(name="t", timeout=text)(lambda: "").timeout,
    lambda text: fetch().replace(timeout=text).timeout,
    lambda text: timedelta(seconds=Check(lambda: True, timeout=text).seconds),
    lambda text: NotReady(text).retry_in,
    lambda text: NOW - read_since(text, NOW),
]


@pytest.mark.parametrize("take", TAKERS)
def test_whatever_takes_a_duration_takes_several_units_and_names_the_form(take):
    assert take("1h30m") == timedelta(minutes=90)
    with pytest.raises(InvalidInput, match=r"1h30m|12h") as refused:
        take("soon")
    assert "Input should" not in str(refused.value)


@pytest.mark.parametrize("make", [fetch, shell])
def test_so_do_the_built_in_tools(make):
    assert make(timeout="1h30m").timeout >= timedelta(minutes=90)
    with pytest.raises(InvalidInput, match="1h30m"):
        make(timeout="soon")


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.integers(1, 999), min_size=6, max_size=6), st.sampled_from(["", " "]))
def test_the_parts_of_a_duration_add_up(numbers, gap):
    units = {"w": "weeks", "d": "days", "h": "hours", "m": "minutes", "s": "seconds", "ms": "milliseconds"}
    text = gap.join(f"{number}{unit}" for number, unit in zip(numbers, units, strict=True))

    assert as_duration(text, "It") == timedelta(**dict(zip(units.values(), numbers, strict=True)))


@pytest.mark.parametrize(
    ("wrong", "why"),
    [
        (
            {"deadline": "1h30"},
            'deadline: a duration is a number of seconds, or text such as "45s", "1h30m" or "7d"',
        ),
        ({"deadline": "-1h"}, "deadline: a duration must be above zero"),
        ({"deadline": "999999999w"}, "deadline: a duration can be 3,650 days at most"),
        ({"deadline": "2030-01-01"}, "deadline: a time needs a date and a zone, as in 2030-01-31T17:00:00Z"),
        ({"turns": "9", "usd": 0}, "turns: it should be a whole number; usd: it should be greater than 0"),
    ],
)
def test_a_wrong_budget_is_explained_in_plain_words(wrong, why):
    with pytest.raises(InvalidInput) as refused:
        Budget(**wrong)
    assert str(refused.value) == f"Budget is not valid: {why}"


@pytest.mark.parametrize("deadline", [90, "90", "PT1M30S", timedelta(seconds=90), NOW, NOW.isoformat()])
def test_a_deadline_is_stored_and_read_back(deadline):
    budget = Budget(deadline=deadline)
    assert Budget.from_stored(budget.model_dump_json()).deadline in (timedelta(seconds=90), NOW)


@pytest.mark.parametrize(
    ("agent", "asked", "holds"),
    [
        ({}, {}, {"turns": 50}),
        ({}, {"deadline": 60}, {"turns": 50, "deadline": 60}),
        ({}, {"turns": 70, "deadline": 60}, {"turns": 70, "deadline": 60}),
        ({}, {"usd": 2.0}, {"usd": 2.0}),
        ({"deadline": 600}, {"deadline": 60}, {"deadline": 60}),
        ({"usd": 2.0}, {"deadline": 60}, {"usd": 2.0, "deadline": 60}),
    ],
)
def test_a_callers_deadline_does_not_lift_the_default_turns(agent, asked, holds):
    assert Budget(**agent).with_asked(Budget(**asked)) == Budget(**holds)


def test_a_typed_label_loses_its_spaces_and_needs_a_key_and_one_value():
    assert read_labels([" team = docs ", "q=a = b", "team=docs"]) == {"team": "docs", "q": "a = b"}
    for wrong in (["docs"], [" = docs"], ["team=a", "team =b"]):
        with pytest.raises(InvalidInput, match="The label"):
            read_label_pairs(wrong)


def test_an_endless_row_of_accents_is_indexed_without_delay():
    assert words_of("A" + "\u0301\u0316" * 200_000 + " End")[1:] == ["end"]
