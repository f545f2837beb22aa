"""The store's filters, for commands that build one and must not import the store at start-up."""

from outlast.store import HealthQuery, RunFilter

__all__ = ["HealthQuery", "RunFilter"]
