"""Tests that `make long` runs at their full size. `make test` runs them small, or leaves them out."""

import os

import pytest

_FULL = bool(os.environ.get("OUTLAST_TEST_FULL_SIZE"))


def sized(small, full):
    return full if _FULL else small


def long_only(test):
    """For a slow test of something that the short chaos campaign also covers."""
    return pytest.mark.long(pytest.mark.skipif(not _FULL, reason="`make long` runs it")(test))
