"""Outlast under load, at size and against the clock, each figure beside its target."""
