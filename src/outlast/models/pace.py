"""How fast a provider takes calls, learned from its refusals. It is pure: each method is given the time.

It works like TCP's congestion control. Calls go freely until one is refused. Then they are spaced evenly,
a little closer after each call and further apart after each refusal.
"""

from bisect import bisect_left
from collections import deque

MEMORY = 90.0
"""Seconds. Longer than the minute that most limits count over."""

_LONGEST_HOLD = 60.0
_LONGEST_GUESS = 8.0
_FASTEST = 2000.0
# A refusal within `_SPARSE` calls of the last cuts the rate more deeply.
_CUT, _DEEP_CUT, _SPARSE = 0.9, 0.87, 3
# What each call adds to the rate, before the first cut and after it. That doubles after so many calls.
_FIRST_GROWTH, _GROWTH, _DOUBLES_AFTER = 0.1, 0.002, 20
# How many calls the best rate so far is measured over.
_LEAST_SAMPLE, _SAMPLE = 10, 40


class Pace:
    """`rate` is in calls a second, or None while calls go freely."""

    def __init__(self) -> None:
        self.rate: float | None = None
        # When each recent call left, less those refused. A refusal is quick, and a reply may take minutes.
        self._taken: deque[float] = deque()
        self._last = self._held_until = self._began = self._cut_at = self._raised_at = -MEMORY
        self._growth = self._best = 0.0
        self._since_cut = self._in_a_row = 0

    def delay(self, now: float) -> float:
        """How long the next call is to wait."""
        return max(self._held_until - now, self._last + 1 / self.rate - now, 0) if self.rate else 0

    def idle(self, now: float) -> bool:
        """Whether it has nothing worth keeping."""
        return now - self._last > MEMORY

    def send(self, now: float) -> None:
        if self.rate:
            unqueued = now - self._last > 2 / self.rate
            self._since_cut += 1
            growth = self._growth * (1 + self._since_cut / _DOUBLES_AFTER)
            # It grows by at most half each second, so that a refusal comes back before it is far out.
            self.rate *= 1 + min(growth, 0.4 / self.rate, 0.5)
            if self.rate > _FASTEST or (unqueued and now - self._cut_at > MEMORY):
                self.rate = None
        self._last = now
        self._taken.append(now)
        self._forget(now)

    def refused(self, sent: float, now: float, retry_after: float | None) -> None:
        """The call that left at `sent` met a rate limit."""
        if (at := bisect_left(self._taken, sent)) < len(self._taken) and self._taken[at] == sent:
            del self._taken[at]
        self._forget(now)
        if not self._taken or (retry_after or 0) > _LONGEST_HOLD:
            # No pace mends an outage. Each run is to meet it, and then fall back or stall.
            self.rate = None
        elif self.rate is None:
            self._began = self._cut_at = self._raised_at = now
            self._held_until = now + (retry_after or 0)
            self._growth, self._best = _FIRST_GROWTH, 0
            self._since_cut = self._in_a_row = 0
            self.rate = self._first_rate()
        elif sent <= self._began:
            self.rate = min(self.rate, self._first_rate())
        elif sent > self._cut_at:  # Calls that left before a cut say nothing about the new rate.
            self._cut(self.rate, now, retry_after)

    def _first_rate(self) -> float:
        """What got through in the last second before the first refusal."""
        return max(self._taken_since(self._began - 1), 1)

    def _cut(self, rate: float, now: float, retry_after: float | None) -> None:
        self._in_a_row = 0 if self._taken[-1] > self._cut_at else self._in_a_row + 1
        cut = _CUT if self._since_cut > _SPARSE else _DEEP_CUT
        self._cut_at, self._since_cut, self._growth = now, 0, _GROWTH
        if (sample := self._taken_since(self._began)) >= _LEAST_SAMPLE:
            sample = min(sample, _SAMPLE)
            self._best = max(self._best, sample / max(now - self._taken[-sample], 1))
        crawling = rate < 2 and now - self._raised_at > MEMORY
        if self._in_a_row > _SPARSE or (retry_after or 0) > 1:
            # The allowance is used up, as in a limit by the minute. Its average is the rate to go on at.
            hold = retry_after or min(2 ** min(self._in_a_row, 10) / 32, _LONGEST_GUESS)
            self._held_until = now + hold
            if hold > 1:
                self.rate = min(rate, len(self._taken) / (self._held_until - self._taken[0]))
                self._best = 0
        elif not self._in_a_row and (rate < 0.75 * self._best or crawling):
            # Slowing down has not stopped the refusals, so the rate may not be their cause. Try a higher one.
            self.rate, self._best, self._growth = max(rate, self._best) * 4, 0, _FIRST_GROWTH
            self._raised_at = now
        else:
            # Scattered refusals are too little to go on for less than a call a second.
            self.rate = max(rate * cut, min(rate, 1))

    def _taken_since(self, time: float) -> int:
        return len(self._taken) - bisect_left(self._taken, time)

    def _forget(self, now: float) -> None:
        while self._taken and self._taken[0] < now - MEMORY:
            self._taken.popleft()
