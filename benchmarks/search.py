"""How long a search takes among many runs: for a common word, several, a rare one and none.

    python benchmarks/search.py [--runs 100000] [--url postgresql://...] [--encrypted]

Each run has a task of 60 words, and one in five has three more messages. A URL must name an empty store.
"""

import argparse
import asyncio
import os
import random
import statistics
import tempfile
import time
from datetime import UTC, datetime, timedelta
from itertools import accumulate

import sqlalchemy as sa

from outlast.store import RunFilter, Store, schema
from outlast.store.projection import preview, queued_row
from outlast.store.search import rows_for

SEARCHES = {
    "common": "REFUND",
    "three common": "invoice refund the",
    "rare": "\u00c9mile",
    "common, rare": "refund \u00c9mile",
    "none": "absent",
}
BATCH, REPEATS = 2000, 5
_dice = random.Random(1)
VOCABULARY = ["".join(_dice.choices("bcdfghklmnprstaeiou", k=_dice.randint(3, 9))) for _ in range(20_000)]
# Words are as uneven in frequency as in a language.
WEIGHTS = list(accumulate(1 / rank for rank in range(1, len(VOCABULARY) + 1)))


def fill(connection: sa.Connection, numbers: range) -> None:
    runs, words, now = [], [], datetime.now(UTC)
    for n in numbers:
        run_id = f"run-{_dice.getrandbits(48):012x}"
        lengths = (57, 20, 20, 20) if n % 5 == 0 else (57,)
        texts = [" ".join(_dice.choices(VOCABULARY, cum_weights=WEIGHTS, k=length)) for length in lengths]
        texts[0] = f"{run_id} Refund the invoice {texts[0]}" + " for \u00e9mile" * (n == 7)
        started_at = now - timedelta(minutes=10**6 - n)
        runs.append(queued_row(run_id, task=preview(texts[0]), started_at=started_at, state="ended"))
        words += [row for seq, text in enumerate(texts, 1) for row in rows_for(connection, run_id, seq, text)]
    connection.execute(schema.runs.insert(), runs)
    connection.execute(schema.words.insert(), words)


async def measure(store: Store, count: int) -> None:
    for first in range(0, count, BATCH):
        await store.database.write(fill, range(first, min(first + BATCH, count)))
    if store.database.shared:
        # A server does this by itself within a minute.
        await store.database.write(lambda connection: connection.exec_driver_sql("ANALYZE"))
    for name, search in SEARCHES.items():
        taken = []
        for _ in range(REPEATS):
            began = time.perf_counter()
            found = await store.runs(RunFilter(search=search), limit=50)
            taken.append(time.perf_counter() - began)
        print(f"{name:<14}{statistics.median(taken) * 1000:>7.0f} ms  {len(found)} found")
    print(f"{count:,} runs, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    store.close()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100_000)
    parser.add_argument("--url")
    parser.add_argument("--encrypted", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        keys = ["a key for this benchmark"] if given.encrypted else []
        asyncio.run(measure(Store(given.url or f"sqlite:///{folder}/runs.db", keys=keys), given.runs))


if __name__ == "__main__":
    main()
