from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outlast import Budget, InvalidInput, Prices
from outlast.core.budget import Amount, Draw, Quote, draw

prices = st.builds(Prices, input=st.floats(0, 100), output=st.floats(0, 500))
quotes = st.builds(
    Quote,
    prompt_tokens=st.integers(1, 200_000),
    output_tokens=st.integers(1, 64_000),
    prices=prices,
    growth=st.integers(0, 10_000),
    last=st.booleans(),
)
budgets = st.builds(Budget, tokens=st.none() | st.integers(1, 10**6), usd=st.none() | st.floats(0.001, 50))


@given(quotes, budgets, st.floats(0, 1.2))
def test_a_draw_and_what_it_holds_back_always_fit(quote, budget, share):
    used = Amount(tokens=int((budget.tokens or 0) * share), usd=(budget.usd or 0) * share)
    drawn = draw(quote, (budget, used))
    if isinstance(drawn, Draw):
        total = used + drawn.reserved + drawn.held + drawn.echo
        assert 1 <= drawn.max_output_tokens <= quote.output_tokens
        assert total.tokens <= (budget.tokens or total.tokens)
        assert total.usd <= (budget.usd or total.usd) + 1e-9
    else:
        assert (budget.tokens if drawn == "token_budget" else budget.usd) is not None


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (90, timedelta(seconds=90)),
        ("15m", timedelta(minutes=15)),
        ("PT2H", timedelta(hours=2)),
        ("2030-01-01T00:00:00Z", datetime(2030, 1, 1, tzinfo=UTC)),
    ],
)
def test_a_deadline_is_a_duration_or_a_time_and_survives_json(written, meant):
    budget = Budget.parse({"deadline": written}, "The budget")
    assert budget.deadline == meant
    assert Budget.model_validate_json(budget.model_dump_json()) == budget


@pytest.mark.parametrize(
    "bad",
    [
        {"turns": 0},
        {"turns": True},
        {"usd": float("nan")},
        {"deadline": -1},
        {"deadline": "2030-01-01T00:00"},
    ],
)
def test_a_cap_that_means_nothing_is_refused(bad):
    with pytest.raises(InvalidInput, match=next(iter(bad))):
        Budget.parse(bad, "The budget")
