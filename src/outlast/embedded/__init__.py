"""Reaching Temporal: the server that the settings name, or else an embedded one."""

from outlast.embedded.binary import find_temporal
from outlast.embedded.connect import running_client, set_open, temporal_client
from outlast.embedded.dev_server import DevServer, ServerInfo
from outlast.embedded.errors import TemporalUnavailable
from outlast.embedded.lease import down, server

__all__ = [
    "DevServer",
    "ServerInfo",
    "TemporalUnavailable",
    "down",
    "find_temporal",
    "running_client",
    "server",
    "set_open",
    "temporal_client",
]
