"""What needs the MCP SDK, which is slow to import. It loads when a worker first connects to a server."""

from typing import TYPE_CHECKING

from outlast.base.lazy import lazy_names

if TYPE_CHECKING:
    from .connection import Connection, Link
    from .content import read_result

__all__ = ["Connection", "Link", "read_result"]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(globals())
