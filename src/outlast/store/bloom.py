"""Keyed Bloom filters, by which the database rules out encrypted text that cannot hold a word.

A filter has two bits for each sequence of one to three characters in the text's words. Which bits depends on
a secret key and on the filter's own random salt, so equal texts have unrelated filters. A filter may pass
text that lacks the word, and never stops text that has it.
"""

import secrets
import struct
from collections.abc import Iterable
from hashlib import blake2b

import sqlalchemy as sa

# Longer text would hold its transaction up, so it gets a filter that passes every word.
MAX_FILTERED = 20_000
_LONGEST, _TESTED = 3, 12
_PRIME = 2**31 - 1
# Each byte holds six bits and is an ASCII character, as SQLite can turn only a character into a number.
_BITS, _EMPTY, _FULL = 6, b"\x40", b"\x7f"


def build(key: bytes, text: str) -> tuple[int, bytes]:
    """The salt and the bits of a filter."""
    salt = 1 + secrets.randbelow(_PRIME - 1)
    if len(text) > MAX_FILTERED:
        return salt, _FULL
    hashes = _hashes(key, _ngrams(text))
    bits = bytearray(_EMPTY * (size := len(hashes) // 2))
    for factor, offset in hashes:
        place = (factor * salt + offset) % _PRIME
        bits[place // _BITS % size] |= 1 << place % _BITS
    return salt, bytes(bits)


def may_hold(
    dialect: sa.Dialect, key: bytes, salt: sa.Column[int], bits: sa.Column[bytes], word: str
) -> sa.ColumnElement[bool]:
    """The test of a row's filter. It is SQL text, which has only numbers and compiles many times faster."""
    longest = sorted(gram for gram in _ngrams(word) if len(gram) == _LONGEST) or sorted(_ngrams(word))
    byte = "unicode(substr({}, 1 + {}, 1))" if dialect.name == "sqlite" else "get_byte({}, {})"
    tests = []
    for factor, offset in _hashes(key, longest[:: -(-len(longest) // _TESTED)]):
        place = f"CAST(({factor} * {salt} + {offset}) % {_PRIME} AS INTEGER)"
        index = f"{place} / {_BITS} % length({bits})"
        tests.append(f"({byte.format(bits, index)} >> ({place} % {_BITS})) & 1 = 1")
    return sa.literal_column(f"({' AND '.join(tests)})")


def _ngrams(text: str) -> set[str]:
    lengths = range(1, _LONGEST + 1)
    return {word[at : at + n] for word in text.split() for n in lengths for at in range(len(word) - n + 1)}


def _hashes(key: bytes, ngrams: Iterable[str]) -> list[tuple[int, int]]:
    """Two for each. A hash is the factor and the offset that turn a salt into a bit's place."""
    digests = b"".join(blake2b(gram.encode(), key=key, digest_size=16).digest() for gram in ngrams)
    return list(struct.iter_unpack("<II", digests))
