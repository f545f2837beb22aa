"""What tests share: a scripted model behind real HTTP, and real processes to kill."""

from support.model_requests import Request
from support.model_server import ModelServer
from support.processes import WorkerProcess, eventually, outlast
from support.replies import call, calls, error, raw_call, say
from support.runs import MODEL, histories, kinds, next_request, reaches, turns

__all__ = [
    "MODEL",
    "ModelServer",
    "Request",
    "WorkerProcess",
    "call",
    "calls",
    "error",
    "eventually",
    "histories",
    "kinds",
    "next_request",
    "outlast",
    "raw_call",
    "reaches",
    "say",
    "turns",
]
