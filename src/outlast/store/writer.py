"""One thread that commits many transactions together, for a database that has one writer at a time."""

import asyncio
import contextlib
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import sqlalchemy as sa

from . import prepared

T = TypeVar("T")

# Other processes wait for the lock meanwhile.
_LARGEST_GROUP = 64


@dataclass(slots=True)
class _Job:
    function: Callable[[sa.Connection], Any]
    future: asyncio.Future[Any]
    result: Any = None
    error: BaseException | None = None


class GroupWriter:
    """What queues up during one commit shares the next, and its wait for the disk.

    Each job is still all or nothing, one that fails does not fail the others, and none is answered before
    it is on disk.
    """

    def __init__(self, connect: Callable[[], sa.Connection], begin: str) -> None:
        self._connect, self._begin = connect, begin
        self._thread = ThreadPoolExecutor(1, "outlast-store-write")
        self._jobs: deque[_Job] = deque()
        self._lock = threading.Lock()
        self._draining = self._closing = False
        self._connection: sa.Connection | None = None

    def submit(self, function: Callable[[sa.Connection], T]) -> asyncio.Future[T]:
        job = _Job(function, asyncio.get_running_loop().create_future())
        with self._lock:
            self._jobs.append(job)
            idle, self._draining = not self._draining, True
        if idle:
            self._thread.submit(self._drain)
        return job.future

    def close(self) -> None:
        """Give the connection back, as soon as it is not in use."""
        with self._lock:
            self._closing = self._draining
            if not self._draining:
                self._release()

    def _release(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            connection.close()

    def _drain(self) -> None:
        following = self._take()
        while group := following:
            try:
                self._commit(group)
            except BaseException as error:
                with contextlib.suppress(sa.exc.SQLAlchemyError):
                    self._release()
                for job in group:
                    job.error = error
            # Before the answers, so that whoever closes the store after its last one finds it idle.
            following = self._take()
            for loop in {job.future.get_loop() for job in group}:
                with contextlib.suppress(RuntimeError):
                    loop.call_soon_threadsafe(
                        _answer, [job for job in group if job.future.get_loop() is loop]
                    )

    def _take(self) -> list[_Job]:
        with self._lock:
            group = [self._jobs.popleft() for _ in range(min(len(self._jobs), _LARGEST_GROUP))]
            self._draining = bool(group)
            if self._closing and not group:
                self._closing = False
                self._release()
            return group

    def _commit(self, group: list[_Job]) -> None:
        # Taking one from the pool each time would cost as much as a step's statements.
        connection = self._connection = self._connection or self._connect()
        prepared.fetch(connection, self._begin)
        # Through SQLAlchemy, a savepoint would cost more than the statements that it guards.
        driver: Any = connection.connection.driver_connection
        for job in group:
            driver.execute("SAVEPOINT job")
            try:
                job.result, job.error = job.function(connection), None
            except BaseException as error:
                # A future cannot carry StopIteration.
                job.error = RuntimeError(repr(error)) if isinstance(error, StopIteration) else error
                if connection.invalidated or not driver.in_transaction:
                    # The job took the whole transaction with it, so the others run again.
                    self._release()
                    self._commit([other for other in group if other is not job])
                    return
                driver.execute("ROLLBACK TO job")
            driver.execute("RELEASE job")
        prepared.fetch(connection, "COMMIT")


def _answer(jobs: list[_Job]) -> None:
    for job in jobs:
        if job.future.done():
            continue
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)
