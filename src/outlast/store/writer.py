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
        self._draining = False

    def submit(self, function: Callable[[sa.Connection], T]) -> asyncio.Future[T]:
        job = _Job(function, asyncio.get_running_loop().create_future())
        with self._lock:
            self._jobs.append(job)
            idle, self._draining = not self._draining, True
        if idle:
            self._thread.submit(self._drain)
        return job.future

    def _drain(self) -> None:
        while group := self._take():
            try:
                self._commit(group)
            except BaseException as error:
                for job in group:
                    job.error = error
            for loop in {job.future.get_loop() for job in group}:
                with contextlib.suppress(RuntimeError):
                    loop.call_soon_threadsafe(
                        _answer, [job for job in group if job.future.get_loop() is loop]
                    )

    def _take(self) -> list[_Job]:
        with self._lock:
            group = [self._jobs.popleft() for _ in range(min(len(self._jobs), _LARGEST_GROUP))]
            self._draining = bool(group)
            return group

    def _commit(self, group: list[_Job]) -> None:
        with self._connect() as connection:
            connection.exec_driver_sql(self._begin)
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
                        break
                    driver.execute("ROLLBACK TO job")
                driver.execute("RELEASE job")
            else:
                connection.commit()
                return
        # The job took the whole transaction with it, so the others run again.
        self._commit([other for other in group if other is not job])


def _answer(jobs: list[_Job]) -> None:
    for job in jobs:
        if job.future.done():
            continue
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)
