"""The form in which a release is saved, and how it is read back.

Each release has a folder under `releases`, with a folder for each database. That holds the store, the
Temporal histories, and in `expected.json.gz` what the release itself made of them.
"""

import gzip
import hashlib
import json
from pathlib import Path

import sqlalchemy as sa
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from support.postgres import connect

RELEASES = Path(__file__).with_name("releases")
MESSAGE_FIELDS = {"role", "text", "calls", "call_id", "is_error", "echo"}


def releases():
    return sorted(path.name for path in RELEASES.iterdir() if path.is_dir())


def read(path):
    return gzip.decompress(path.read_bytes())


def read_json(path):
    return json.loads(read(path))


async def describe_run(store, run_id):
    """All that a reader is told about a run, as JSON."""
    views = ("info", "result", "summary", "receipt", "tool_calls", "requests")
    return to_jsonable_python({view: await getattr(store, view)(run_id) for view in views})


def describe_message(message):
    """`media` has the digest of all binary content, whichever field holds it."""
    return {**message.model_dump(mode="json", include=MESSAGE_FIELDS), "media": list(digests(message))}


def digests(value):
    if isinstance(value, bytes):
        yield hashlib.sha256(value).hexdigest()
    elif isinstance(value, dict):
        yield from digests(list(value.values()))
    elif isinstance(value, BaseModel):
        yield from digests([getattr(value, name) for name in type(value).model_fields])
    elif isinstance(value, list | tuple):
        for each in value:
            yield from digests(each)


def without_additions(today, saved):
    """Today's JSON, less the keys that the release did not have."""
    if isinstance(today, dict) and isinstance(saved, dict):
        return {key: without_additions(value, saved[key]) for key, value in today.items() if key in saved}
    if isinstance(today, list) and isinstance(saved, list) and len(today) == len(saved):
        return list(map(without_additions, today, saved))
    return today


def restore_sqlite(release, folder):
    """Returns the URL of a copy in the folder."""
    (path := folder / "saved.db").write_bytes(read(RELEASES / release / "sqlite/store.db.gz"))
    return f"sqlite:///{path}"


def restore_postgres(release, url):
    with connect(url) as connection:
        connection.execute(read(RELEASES / release / "postgres/store.sql.gz"))


def replace_rows(sqlite_url, postgres_url):
    """Put a SQLite store's rows in place of a PostgreSQL store's. Both have the same release's tables."""
    source, target = (
        sa.create_engine(url, poolclass=sa.NullPool)
        for url in (sqlite_url, sa.make_url(postgres_url).set(drivername="postgresql+psycopg"))
    )
    with source.connect() as reading, target.begin() as writing:
        (tables := sa.MetaData()).reflect(reading)
        for table in tables.sorted_tables:
            writing.execute(table.delete())
            if rows := reading.execute(table.select()).mappings().all():
                writing.execute(table.insert(), rows)
