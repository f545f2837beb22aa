"""Leaving no byte of deleted histories in the embedded server's files."""

from outlast.base import sqlite_files
from outlast.settings import home

from .lease import server


def wipe_free_space(address: str) -> None:
    """A server at any other address is its owner's to look after."""
    if (running := server()) and running.address == address:
        sqlite_files.wipe_free_space(home() / "temporal" / "temporal.db")
