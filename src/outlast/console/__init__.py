"""The web console: one inbox and a live view of every run."""

from .access import Access
from .app import create_app
from .server import Server
from .temporal import Temporal

__all__ = ["Access", "Server", "Temporal", "create_app"]
