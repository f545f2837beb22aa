from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outlast import Budget, InvalidInput, Prices
from outlast.core.spending.budget import Amount, Quote, Reservation, draw
from outlast.core.spending.reply_limit import reply_limit

prices = st.builds(Prices, input=st.floats(0, 100), output=st.floats(0, 500))
quotes = st.builds(
    Quote,
    prompt_tokens=st.integers(1, 200_000),
    output_tokens=st.integers(1, 64_000),
    prices=prices,
    growth=st.integers(0, 10_000),
    needed_tokens=st.integers(1, 64_000),
    runs=st.sampled_from([1, 16]),
    last=st.booleans(),
)
budgets = st.builds(Budget, tokens=st.none() | st.integers(1, 10**6), usd=st.none() | st.floats(0.001, 50))


@given(quotes, budgets, st.floats(0, 1.2))
def test_a_draw_and_what_it_holds_back_always_fit(quote, budget, share):
    used = Amount(tokens=int((budget.tokens or 0) * share), usd=(budget.usd or 0) * share)
    drawn = draw(quote, (budget, used))
    if isinstance(drawn, Reservation):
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


@pytest.mark.parametrize(("usd", "tokens"), [(100, 128_000), (2, 35_996), (0.2, 8192), (0.05, 3333)])
def test_a_reply_gets_what_it_needs_or_a_quarter_of_what_is_left(usd, tokens):
    quote = Quote(prompt_tokens=1250, output_tokens=128_000, prices=Prices(input=2, output=10))
    assert draw(quote, (Budget(usd=usd), Amount())).max_output_tokens == pytest.approx(tokens, rel=0.07)


@pytest.mark.parametrize(
    ("longest", "window", "prompt", "cut_at", "limit"),
    [
        (128_000, 1_000_000, 5000, None, None),
        (128_000, 200_000, 100_000, None, 90_000),
        (None, None, 5000, None, None),
        (None, None, 5000, 8192, 32_768),
        (None, 200_000, 5000, 100_000, 128_000),
        (None, 8000, 1000, None, 2000),
        (None, 8000, 1000, 2000, 6300),
        (None, 8000, 7990, None, 500),
    ],
)
def test_a_reply_is_limited_only_by_the_model_and_its_window(longest, window, prompt, cut_at, limit):
    assert reply_limit(longest, window, prompt, cut_at) == limit
