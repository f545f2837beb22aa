"""Sending several statements to PostgreSQL in one round trip.

Psycopg's own pipeline leaves the server in the middle of a request between two statements, where no timeout
ends a client that has frozen. Here each is a whole request, and only the waiting for answers is shared.
"""

from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg import generators, pq
from psycopg.adapt import PyFormat, Transformer


def exchange(driver: psycopg.Connection, statements: Sequence[tuple[str, Sequence[object]]]) -> list[Any]:
    """The rows of the last statement. After an error in a transaction, the server refuses the rest."""
    wire, values, results = driver.pgconn, Transformer(driver), list[pq.abc.PGresult]()
    requests = []
    for sql, parameters in statements:
        dumped = values.dump_sequence(parameters, [PyFormat.AUTO] * len(parameters))
        requests.append((sql.encode(), dumped, values.types, values.formats))
    try:
        wire.enter_pipeline_mode()
        for request in requests:
            wire.send_query_params(*request)
            wire.pipeline_sync()
        driver.wait(generators.send(wire))
        for _ in range(2 * len(requests)):
            results += driver.wait(generators.fetch_many(wire))
        wire.exit_pipeline_mode()
    except BaseException:
        driver.close()
        raise
    finally:
        # The server's own last words say more than that the connection is lost.
        for result in results:
            if result.status == pq.ExecStatus.FATAL_ERROR:
                raise psycopg.errors.error_from_result(result)
    values.set_pgresult(last := results[-2])
    return values.load_rows(0, last.ntuples, tuple)
