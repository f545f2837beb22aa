"""A run's replies in the protocols of chat front ends: AG-UI and Vercel's AI SDK."""

from ._ag_ui import ag_ui, ag_ui_messages
from ._incoming import Incoming
from ._sse import EventStream
from ._vercel import vercel, vercel_messages

__all__ = ["EventStream", "Incoming", "ag_ui", "ag_ui_messages", "vercel", "vercel_messages"]
