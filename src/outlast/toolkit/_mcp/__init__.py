"""The tools of MCP servers. The SDK is imported only when a worker first connects to one."""

from .config import mcp_config
from .settings import Server, ServerTable
from .toolset import ServerTools, mcp

__all__ = ["Server", "ServerTable", "ServerTools", "mcp", "mcp_config"]
