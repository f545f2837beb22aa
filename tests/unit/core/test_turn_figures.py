"""Each turn's figures, and the causes of a jump."""

from datetime import UTC, datetime, timedelta

import pytest

from outlast import Prices, Usage
from outlast.core.context.compaction import Cut
from outlast.core.log import entries as e
from outlast.core.log.turns import turns_of
from outlast.core.protocol.outcomes import Error
from outlast.explanations import describe_turn

START = datetime(2030, 1, 1, tzinfo=UTC)
PRICES = {
    "small": Prices(input=1, output=4, cache_read=0.1),
    "big": Prices(input=5, output=20, cache_read=0.5),
}
SETUP = e.Setup(instructions="i", tools="t", settings="s")


def asked(
    tokens=10_100, cached=10_000, out=50, *, minutes=1, model="small", purpose="turn", fails=False, **parts
):
    usage = Usage(input_tokens=tokens, output_tokens=out, cache_read_tokens=cached)
    about = {"step": "m", "purpose": purpose, "model": model, "turn": 1 + (purpose == "turn")}
    at, cost = START + timedelta(minutes=minutes), model in PRICES and PRICES[model].cost(usage)
    call = e.ModelCalled(**about, at=at, attempt=1, priced=True, setup=SETUP.replace(**parts))
    if fails:
        error = Error(kind="connection", message="Cut.")
        return [call, e.ModelFailed(**about, usage=usage, cost_usd=cost, error=error, cut=True)]
    return [call, e.Replied(**about, text="Yes.", usage=usage, cost_usd=cost or None)]


def result(size):
    return e.Returned(call=1, tool="search", status="ok", text="x" * size)


COMPACTED = e.Compacted(cut=Cut(), summary="", summarised=True, tokens_before=0, tokens_after=0)
MISSED = "The cost jumped. 9,900 tokens missed the cache, "


@pytest.mark.parametrize(
    ("entries", "said"),
    [
        (asked(), ""),
        (asked(minutes=60), ""),
        (asked(settings="new"), "Changed since the turn before: settings."),
        (
            asked(cached=0, instructions="new", tools="new", minutes=60),
            "Changed since the turn before: instructions, tools.\n"
            f"{MISSED}as the instructions and tools had changed.",
        ),
        (asked(cached=0, minutes=60), f"{MISSED}which probably expired in the 60.0 min since the last call."),
        (asked(cached=0), f"{MISSED}and the record does not show why."),
        (
            asked(model="big"),
            "Changed since the turn before: model.\nThe cost jumped. The turn before ran on small.",
        ),
        (
            [result(20_000), *asked(16_000)],
            "The cost jumped. The prompt grew by 6,000 tokens, mostly with what search returned.",
        ),
        ([result(20), *asked(16_000)], "The cost jumped. The prompt grew by 6,000 tokens."),
        (asked(out=3000), "The cost jumped. The reply was long, at 3,000 tokens."),
        ([*asked(fails=True), *asked()], "The cost jumped. Tries that failed used 10,150 tokens."),
        (
            [*asked(8000, 0, purpose="summary", instructions="other"), COMPACTED, *asked(4000, 0)],
            "The cost jumped. A compaction's summary used 8,050 tokens. "
            "4,000 tokens missed the cache, as the compacted messages had changed.",
        ),
    ],
)
def test_a_jump_is_explained_by_what_the_record_shows_and_nothing_else(entries, said):
    first, second = turns_of([*asked(10_000, 9900, minutes=0), *entries])

    assert (first.jumped, describe_turn(second).text) == (False, said)
    assert second.cost_usd == pytest.approx(sum(getattr(each, "cost_usd", 0) for each in entries))


def test_a_changed_prefix_is_no_cause_where_nothing_was_cached():
    *_, turn = turns_of([*asked(1000, 0), *asked(1100, 0, 3000, tools="new", minutes=60)])

    assert [cause.kind for cause in turn.causes] == ["reply"]


def test_what_is_unknown_is_not_shown_as_zero():
    call, reply = asked()
    entries = [
        *asked(model="own"),
        *asked(out=3000, model="own"),
        call,
        reply.replace(usage=None, cost_usd=None),
    ]

    assert [(each.jumped, describe_turn(each).headline) for each in turns_of(entries)] == [
        (False, "10,100 tokens in (10,000 cached), 50 out, cost unknown"),
        (True, "10,100 tokens in (10,000 cached), 3,000 out, cost unknown"),
        (False, "usage unknown"),
    ]
