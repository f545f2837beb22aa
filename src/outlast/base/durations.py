"""Durations as people write them."""

import re
from datetime import timedelta

_SECONDS = {"w": 604800, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_NUMBER = r"\d{1,9}(?:\.\d+)?"
_PART = rf"({_NUMBER}) ?(ms|[wdhms]) ?"


def read_duration(value: object) -> object:
    """Read `"90"`, `"15m"`, `"1h30m"` and the like, and leave anything else as it is."""
    text = value.strip() if isinstance(value, str) else ""
    text += "s" if re.fullmatch(f"-?{_NUMBER}", text) else ""
    if not re.fullmatch(f"-?(?:{_PART}){{1,6}}", text):
        return value
    seconds = sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_PART, text))
    # Past this, any duration is refused, and a timedelta may not hold it.
    return timedelta(seconds=min(seconds, 1e12) * (-1 if text[0] == "-" else 1))
