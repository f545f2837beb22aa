"""Telling the model why a file could not be used."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

from outlast.base.errors import ToolError
from outlast.base.text import clip

_CAUSES = {
    errno.ENOENT: "it does not exist. list_files shows what does",
    errno.EISDIR: "it is a folder. list_files shows what is in it",
    errno.ENOTDIR: "a part of the path is not a folder",
    errno.ELOOP: "it is a link that loops, or that has just changed",
}


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = _CAUSES.get(error.errno or 0) or error.strerror or str(error)
        raise ToolError(f'Cannot {verb} "{clip(path, 300)}": {cause}.') from error
