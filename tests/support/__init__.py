"""What tests share: a scripted model behind real HTTP, and real processes to kill."""

from support.model_server import ModelServer
from support.processes import WorkerProcess, eventually, outlast
from support.replies import call, calls, error, raw_call, say
from support.requests import Request

__all__ = [
    "ModelServer",
    "Request",
    "WorkerProcess",
    "call",
    "calls",
    "error",
    "eventually",
    "outlast",
    "raw_call",
    "say",
]
