"""Outlast beside its peers, on the same run, model server and Temporal server."""
