"""Signals: how each is read, what it does, and how that is put on record."""
