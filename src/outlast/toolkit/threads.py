"""Calling users' functions without blocking the worker."""

import asyncio
import contextvars
import inspect
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from outlast.base.text import describe

_IDLE_SECONDS = 60


class _Threads:
    """A pool with no limit, of daemon threads.

    The standard pool queues work behind blocked tools, where its timeout runs out unstarted, and
    keeps the process from exiting while a tool hangs.
    """

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = queue.SimpleQueue()
        self._idle = threading.Semaphore(0)

    def submit(self, job: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_running_or_notify_cancel()
        self._jobs.put((future, job))
        if not self._idle.acquire(blocking=False):
            threading.Thread(target=self._serve, name="outlast-tool", daemon=True).start()
        return future

    def _serve(self) -> None:
        while True:
            try:
                self._run(*self._jobs.get(timeout=_IDLE_SECONDS))
            except queue.Empty:
                if self._idle.acquire(blocking=False):
                    return
            else:
                self._idle.release()

    @staticmethod
    def _run(future: Future[Any], job: Callable[[], Any]) -> None:
        try:
            future.set_result(job())
        except BaseException as error:
            # SystemExit would stop the worker's loop, and asyncio cannot carry StopIteration.
            carried = isinstance(error, Exception) and not isinstance(error, StopIteration)
            future.set_exception(error if carried else RuntimeError(describe(error)))


_threads = _Threads()


def is_blocking(function: Callable[..., Any]) -> bool:
    return not inspect.iscoroutinefunction(function)


async def call_function(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a sync one in a thread. Cancelling does not stop the thread."""
    if is_blocking(function):
        context = contextvars.copy_context()
        result = await asyncio.wrap_future(_threads.submit(lambda: context.run(function, *args, **kwargs)))
    else:
        result = function(*args, **kwargs)
    try:
        return await result if inspect.isawaitable(result) else result
    except (Exception, KeyboardInterrupt):
        raise
    except BaseException as error:
        # One that comes from no deeper frame is Python closing this coroutine.
        if isinstance(error, GeneratorExit) and not (error.__traceback__ and error.__traceback__.tb_next):
            raise
        if (
            isinstance(error, asyncio.CancelledError)
            and (task := asyncio.current_task())
            and task.cancelling()
        ):
            raise
        # SystemExit, `pytest.fail` or a stray cancellation is the function's failure, not the step's.
        raise RuntimeError(describe(error)) from error
