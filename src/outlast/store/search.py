"""Finding runs by what people wrote in them.

Each message is kept once more as its distinct words in one letter case. A search looks for substrings in
those, so it needs no extension, and works for scripts that put no spaces between words. Where they are
encrypted, Bloom filters tell the database which few are worth decrypting.
"""

import re
import unicodedata
from collections.abc import Sequence

import sqlalchemy as sa

from outlast.base.errors import InvalidInput
from outlast.core.log import entries as e

from . import bloom
from .database import insert_new, storable
from .schema import words
from .sealed import search_keys

KINDS = ("started", "steer", "decision")
MAX_INDEXED = 1_000_000
MAX_TERMS = 200
_MAX_FILTERING = 8
# Normalising is quadratic in a row of combining marks, so it takes them 30 at a time.
_MARKS = re.compile(r"((?:[^\w\s]|[\uff9e\uff9f]){30})")


def words_of(text: str) -> list[str]:
    """The distinct words, spelled alike whatever their case, width or way of writing an accent."""
    pieces = _MARKS.split(storable(" ".join(dict.fromkeys(text.split()))))
    folded = "".join(
        unicodedata.normalize("NFKC", unicodedata.normalize("NFKD", piece).casefold()) for piece in pieces
    )
    # Turkish pairs its two letters i with other capitals than the rest of the world does.
    plain = folded.replace("\N{LATIN SMALL LETTER DOTLESS I}", "i").replace("i\N{COMBINING DOT ABOVE}", "i")
    return list(dict.fromkeys(plain.split()))


def terms_of(search: str | None) -> list[str]:
    if len(terms := words_of(search or "")) > MAX_TERMS:
        raise InvalidInput(f"A search takes {MAX_TERMS} different words at most. Leave some out.")
    return terms


def index_first(connection: sa.Connection, run_id: str, *texts: str) -> None:
    """Index a run's id, agent and task, in place of what was known of them while it was queued."""
    connection.execute(words.delete().filter_by(run_id=run_id, seq=1))
    add(connection, run_id, 1, run_id, *texts)


def index(connection: sa.Connection, run_id: str, entry: e.Entry) -> None:
    """Only entries are indexed, so the hooks have had their say."""
    if isinstance(entry, e.Started) and entry.seq == 1:
        earlier = (said.text for said in entry.history if said.role == "user")
        index_first(connection, run_id, entry.agent, entry.task, *earlier)
    elif isinstance(entry, e.Started | e.Steered):
        add(connection, run_id, entry.seq, entry.task if isinstance(entry, e.Started) else entry.text)
    elif isinstance(entry, e.Decided) and entry.decision in ("answer", "revise"):
        add(connection, run_id, entry.seq, entry.text or "")


def add(connection: sa.Connection, run_id: str, seq: int, *texts: str) -> None:
    insert_new(connection, words, rows_for(connection, run_id, seq, *texts))


def rows_for(connection: sa.Connection, run_id: str, seq: int, *texts: str) -> list[dict[str, object]]:
    """One, or none if the texts have no word."""
    if not (text := " ".join(words_of(" ".join(texts)))):
        return []
    if len(text) > MAX_INDEXED:
        text = f"{text[: MAX_INDEXED // 2]} {text[1 - MAX_INDEXED // 2 :]}"
    row: dict[str, object] = {"run_id": run_id, "seq": seq, "text": text}
    if keys := search_keys(connection):
        row["key_id"], key = keys.popitem()
        row["salt"], row["bits"] = bloom.build(key, text)
    return [row]


def candidates(connection: sa.Connection, terms: Sequence[str]) -> sa.Select[str]:
    """The ids of the runs that have every term, in one pass. Where words are encrypted, a few others too."""
    if keys := search_keys(connection):
        terms = sorted(terms, key=len)[-_MAX_FILTERING:]
    found = [_may_have(connection.dialect, keys, term) for term in terms]
    query = sa.select(words.c.run_id).where(sa.or_(*found))
    if len(terms) == 1:
        return query
    return query.group_by(words.c.run_id).having(*(sa.func.count(sa.case((each, 1))) > 0 for each in found))


def _may_have(dialect: sa.Dialect, keys: dict[str, bytes], term: str) -> sa.ColumnElement[bool]:
    position = sa.func.instr if dialect.name == "sqlite" else sa.func.strpos
    plain = position(words.c.text, sa.literal(term, sa.Text)) > 0
    if not keys:
        return plain
    key_id, salt, bits = words.c.key_id, words.c.salt, words.c.bits
    # Not a CASE, in which SQLite would go on testing a filter that has failed.
    filtered = (
        (key_id == name) & bloom.may_hold(dialect, key, salt, bits, term) for name, key in keys.items()
    )
    # Words from before the store had a key are plain. Another process may have a newer key than this one.
    return sa.or_(*filtered, key_id.is_(None) & plain, key_id.not_in(list(keys)))


def terms_in(connection: sa.Connection, run_ids: Sequence[str], terms: Sequence[str]) -> dict[str, set[str]]:
    """The terms that each of the runs has, worked out here, where their words can be decrypted."""
    found: dict[str, set[str]] = {run_id: set() for run_id in run_ids}
    for row in connection.execute(sa.select(words.c.run_id, words.c.text).where(words.c.run_id.in_(run_ids))):
        found[row.run_id].update(term for term in terms if term in row.text)
    return found
