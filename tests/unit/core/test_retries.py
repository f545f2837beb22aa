from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from outlast.core.log.entries import ModelFailed
from outlast.core.log.retries import model_in_turn, next_try
from outlast.core.protocol.outcomes import Error

START = datetime(2030, 1, 1, tzinfo=UTC)
PATIENCE = timedelta(minutes=15)


def play(models, retry_afters):
    """Each request as (model, time, Retry-After), until the run gives up or the failures run out."""
    failures, now, asked = [], START, []
    for seconds in retry_afters:
        name, after = models[model_in_turn(failures, len(models))], seconds and timedelta(seconds=seconds)
        asked.append((name, now, after))
        if (retry := next_try(failures, len(models), after, now, PATIENCE)) is None:
            break
        failure = {"step": "m1", "purpose": "turn", "error": Error(kind="server", message=""), "cut": False}
        when = {"at": now, "next_model": retry.model, "busy_until": after and now + after}
        failures.append(ModelFailed(model=name, cost_usd=0, **failure, **when))
        now += retry.delay
    return asked


@given(st.integers(1, 3), st.lists(st.none() | st.integers(1, 2000), max_size=60))
def test_no_model_is_asked_before_it_said_to_be_or_after_the_patience_ends(count, retry_afters):
    asked = play("abc"[:count], retry_afters)
    for n, (name, at, after) in enumerate(asked):
        assert at <= START + PATIENCE
        assert not after or all(later >= at + after for other, later, _ in asked[n + 1 :] if other == name)


def test_a_fallback_has_its_turn_after_three_tries_or_at_once_when_the_wait_is_long():
    assert "".join(name for name, *_ in play("ab", [None] * 8)) == "aaabbbaa"
    assert [(name, at - START < timedelta(seconds=1)) for name, at, _ in play("ab", [600, None])] == [
        ("a", True),
        ("b", True),
    ]
