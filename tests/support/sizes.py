"""Tests that `make long` runs at their full size. `make test` runs them small."""

import os


def sized(small, full):
    return full if os.environ.get("OUTLAST_TEST_FULL_SIZE") else small
