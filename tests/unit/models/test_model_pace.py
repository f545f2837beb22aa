"""The pace against simulated providers, on a simulated clock."""

import heapq
import math
import random
from collections import deque

import pytest

from outlast.models.pace import MEMORY, Pace
from support.rate_limits import fixed_window, sliding_window, token_bucket


def simulate(limit, seed, *, says_when, runs=100, turns=3, start_over=1.0, pace=None):
    """The seconds and the refusals that it takes for each run to have its turns."""
    rng, pace, line, refusals = random.Random(seed), pace or Pace(), deque(), 0
    now = start = rng.uniform(0, 60)
    events = sorted((start + rng.uniform(0, start_over), "ready", turns, 0, 0) for _ in range(runs))
    while events or line:
        due = now + pace.delay(now) if line else math.inf
        if not events or due < events[0][0]:
            now = due
            pace.send(now)
            heapq.heappush(events, (now + rng.uniform(0.005, 0.03), "arrives", line.popleft(), now, 0))
            continue
        now, what, left, sent, wait = heapq.heappop(events)
        if what == "ready":
            line.append(left)
        elif what == "refused":
            refusals, asked = refusals + 1, math.ceil(wait) if says_when else None
            pace.refused(sent, now, asked)
            heapq.heappush(events, (now + (asked or rng.uniform(0.5, 2)), "ready", left, 0, 0))
        elif wait := limit(now):
            heapq.heappush(events, (now + 0.02, "refused", left, sent, wait))
        elif left > 1:
            heapq.heappush(events, (now + rng.uniform(0.05, 1), "ready", left - 1, 0, 0))
    return now - start, refusals


FIVE_A_SECOND = {
    "bucket": lambda: token_bucket(5, 5),
    "fixed": lambda: fixed_window(5, 1),
    "sliding": lambda: sliding_window(5, 1),
}
SIXTY_A_MINUTE = {
    "bucket": lambda: token_bucket(1, 60),
    "fixed": lambda: fixed_window(60, 60),
    "sliding": lambda: sliding_window(60, 60),
}
either_way = pytest.mark.parametrize("says_when", [True, False])


@either_way
@pytest.mark.parametrize("kind", FIVE_A_SECOND)
def test_300_calls_at_five_a_second_take_little_over_a_minute_and_few_refusals(kind, says_when):
    for seed in range(10):
        seconds, refusals = simulate(FIVE_A_SECOND[kind](), seed, says_when=says_when)
        assert seconds <= 75
        assert refusals <= 50


@either_way
@pytest.mark.parametrize("kind", SIXTY_A_MINUTE)
def test_a_limit_by_the_minute_is_learned_too(kind, says_when):
    for seed in range(10):
        seconds, refusals = simulate(SIXTY_A_MINUTE[kind](), seed, says_when=says_when)
        assert seconds <= 375
        assert refusals <= 100


@either_way
@pytest.mark.parametrize(("share", "most"), [(0.05, 300), (0.2, 300)])
def test_refusals_that_have_nothing_to_do_with_the_rate_do_not_starve_a_worker(share, most, says_when):
    for seed in range(10):
        rng = random.Random(seed)
        seconds, _ = simulate(lambda now, rng=rng: rng.random() < share, seed, says_when=says_when, turns=10)
        assert seconds <= most


def test_no_call_waits_where_none_is_refused():
    pace = Pace()
    for _ in range(1000):
        pace.send(1)
        assert pace.delay(1) == 0


def test_calls_go_freely_again_once_the_limit_is_lifted():
    limit, pace, seen = token_bucket(5, 5), Pace(), iter(range(10**6))
    seconds, _ = simulate(lambda now: next(seen) < 100 and limit(now), 0, says_when=True, turns=99, pace=pace)
    assert seconds < 150
    assert pace.rate is None


def paced():
    pace = Pace()
    pace.send(0)
    pace.send(0.1)
    pace.refused(0.1, 0.2, 5)
    assert pace.delay(0.2) == 5
    return pace


def test_a_quiet_spell_ends_the_pacing():
    pace = paced()
    pace.send(MEMORY + 1)
    assert pace.delay(MEMORY + 1) == 0


def test_a_long_retry_after_holds_no_other_call():
    pace = paced()
    pace.send(6)
    pace.refused(6, 6.1, 3 * 3600)
    assert pace.delay(6.1) == 0


def test_a_provider_that_refuses_everything_soon_holds_no_call():
    pace, now = paced(), 0.2
    while pace.rate:
        now += pace.delay(now)
        pace.send(now)
        pace.refused(now, now + 0.1, None)
        now += 0.1
        assert now < 2 * MEMORY
