"""The paths that git tracks, read from its index."""

import os
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from outlast.base.folders import open_in

from .repository import Repository, read_text

_MAX_INDEX = 128 << 20
_SHA256 = re.compile(r"objectformat\s*=\s*sha256", re.IGNORECASE)


def tracked_files(repository: Repository) -> Iterator[str]:
    """A split index keeps most of its names in a second file."""
    hash_size = 32 if _SHA256.search(read_text(f"{repository.common_dir}/config")) else 20
    for index in (f"{repository.git_dir}/index", *Path(repository.git_dir).glob("sharedindex.*")):
        with suppress(OSError), open_in(None, str(index)) as file:
            size = min(os.fstat(file.fileno()).st_size, _MAX_INDEX)
            yield from map(os.fsdecode, index_paths(file.read(size), hash_size))


def index_paths(data: bytes, hash_size: int) -> Iterator[bytes]:
    """The paths in a git index of version 2, 3 or 4, as far as it can be read."""
    with suppress(struct.error, ValueError, IndexError):
        signature, version, count = struct.unpack_from(">4sII", data)
        at, path = 12, b""
        for _ in range(count if signature == b"DIRC" else 0):
            flags = at + 40 + hash_size
            start, kept = flags + (4 if data[flags] & 0x40 else 2), b""
            if version == 4:
                # The path is the last one, less a number of bytes that is written in base 128.
                dropped = data[start] & 0x7F
                while data[start] & 0x80 and dropped < len(path):
                    start += 1
                    dropped = (dropped + 1) << 7 | data[start] & 0x7F
                start, kept = start + 1, path[: len(path) - dropped]
            end = data.index(0, start)
            if len(path := kept + data[start:end]) > 4096:
                return
            at = end + 1 if version == 4 else at + (end - at + 8) // 8 * 8
            yield path
