"""Where Outlast keeps its data. Temporal's own settings are read in `outlast.embedded`."""

import os
import socket
from pathlib import Path

import platformdirs

from .base.errors import OutlastError


def home() -> Path:
    """The data folder: `OUTLAST_HOME`, else the user's data directory. It is created, for the user alone."""
    folder = Path(os.environ.get("OUTLAST_HOME") or platformdirs.user_data_dir("outlast"))
    folder = folder.expanduser().resolve()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise OutlastError(
            f"Cannot keep Outlast's data in {folder}: {error.strerror}. "
            "Set OUTLAST_HOME to a folder that you can write to."
        ) from error
    return folder


def host() -> str:
    """The name under which this machine's workspaces are known to workers on others."""
    return os.environ.get("OUTLAST_HOST") or socket.gethostname()


def host_timeout() -> float:
    """The seconds for which a machine must be silent before another takes its runs over."""
    given = os.environ.get("OUTLAST_HOST_TIMEOUT") or "60"
    if not (given.isdecimal() and 1 <= int(given) <= 10**7):
        raise OutlastError(
            f'OUTLAST_HOST_TIMEOUT is "{given}". Give a number of seconds, from 1 to 10,000,000.'
        )
    return int(given)


def store_keys() -> list[str]:
    """The keys in `OUTLAST_STORE_KEY`, which has commas between them."""
    given = os.environ.get("OUTLAST_STORE_KEY")
    return given.split(",") if given else []


def store_url() -> str:
    """The store's database URL: `OUTLAST_STORE`, else a SQLite file in the data folder."""
    return os.environ.get("OUTLAST_STORE") or f"sqlite:///{home() / 'store.db'}"


def queue_files() -> Path:
    """The folder where `outlast run` keeps its files, each named after a task queue."""
    return home() / "runs"
