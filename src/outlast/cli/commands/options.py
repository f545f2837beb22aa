"""Options that several commands share."""

import getpass
import os
from typing import Annotated

from typer import Argument, BadParameter, Option

RunId = Annotated[str, Argument(metavar="RUN", help="A run's id.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Labels = Annotated[
    list[str] | None, Option("--label", metavar="KEY=VALUE", help="A label. Repeat it for more.")
]
By = Annotated[str | None, Option(metavar="NAME", help="Who the audit names. Default: your login name.")]
Reason = Annotated[str | None, Option(metavar="TEXT", help="Why, for the audit.")]


def read_labels(pairs: list[str] | None) -> dict[str, str] | None:
    labels: dict[str, str] = {}
    for pair in pairs or ():
        key, equals, value = pair.partition("=")
        if not key or not equals or not pair.isprintable():
            raise BadParameter(f"{pair!r} is not written KEY=VALUE.", param_hint="--label")
        if labels.setdefault(key, value) != value:
            raise BadParameter(f"{key!r} is given two values.", param_hint="--label")
    return labels or None


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers often run as a user that has no name.
        return f"uid {os.getuid()}"
