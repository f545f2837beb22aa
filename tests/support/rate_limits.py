"""Providers' rate limits. Each takes the time of a request, and gives 0 or the seconds until it has room."""

from collections import deque


def token_bucket(rate, size):
    tokens, last = size, None

    def wait(now):
        nonlocal tokens, last
        tokens, last = min(size, tokens + (0 if last is None else now - last) * rate), now
        if tokens < 1:
            return (1 - tokens) / rate
        tokens -= 1
        return 0

    return wait


def fixed_window(most, seconds):
    window = count = 0

    def wait(now):
        nonlocal window, count
        window, count = now // seconds, count + 1 if now // seconds == window else 1
        return 0 if count <= most else seconds - now % seconds

    return wait


def sliding_window(most, seconds):
    taken = deque(maxlen=most)

    def wait(now):
        if len(taken) == most and taken[0] + seconds > now:
            return taken[0] + seconds - now
        taken.append(now)
        return 0

    return wait
