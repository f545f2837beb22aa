"""Keeping secrets out of what is logged while a tool works."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from outlast.base.redaction import Redactor

_current: ContextVar[Redactor | None] = ContextVar("redactor", default=None)


@contextmanager
def redacted_logs(redactor: Redactor) -> Iterator[None]:
    """Redact what is logged here and in the tasks that start here, by whichever library."""
    _watch_logs()
    token = _current.set(redactor)
    try:
        yield
    finally:
        _current.reset(token)


@cache
def _watch_logs() -> None:
    """HTTP clients log URLs and whole messages. A filter would miss their child loggers."""
    make = logging.getLogRecordFactory()

    def redacted(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        if redactor := _current.get():
            _redact(record, redactor)
        return record

    logging.setLogRecordFactory(redacted)


def _redact(record: logging.LogRecord, redactor: Redactor) -> None:
    """A record with nothing to hide keeps its arguments and its exception, for handlers that use them."""
    try:
        text = record.getMessage()
    except Exception:
        # A slip in a call to a logger must not fail the tool.
        text = f"{record.msg} {record.args}"
    if record.exc_info and (error := record.exc_info[1]):
        text += "\n" + "".join(traceback.format_exception(error)).rstrip()
    if (safe := redactor.problem(text)) != text:
        record.msg, record.args, record.exc_info = safe, (), None
