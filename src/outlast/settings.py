"""Where Outlast keeps its data. Temporal's own settings are read in `outlast.embedded`."""

import os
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


def store_keys() -> list[str]:
    """The keys in `OUTLAST_STORE_KEY`, which has commas between them."""
    given = os.environ.get("OUTLAST_STORE_KEY")
    return given.split(",") if given else []


def store_url() -> str:
    """The store's database URL: `OUTLAST_STORE`, else a SQLite file in the data folder."""
    return os.environ.get("OUTLAST_STORE") or f"sqlite:///{home() / 'store.db'}"
