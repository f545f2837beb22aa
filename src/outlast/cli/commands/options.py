"""Options that several commands share."""

import getpass
import os
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from outlast.base.errors import InvalidInput
from outlast.base.labels import read_label_pairs

RunId = Annotated[str, Argument(metavar="RUN", help="A run's id.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Labels = Annotated[
    list[str] | None, Option("--label", metavar="KEY=VALUE", help="A label. Repeat it for more.")
]
By = Annotated[
    str,
    Option(
        metavar="NAME",
        help="Who the audit names. Default: your login name.",
        callback=lambda name: name or login_name(),
    ),
]
Roles = Annotated[
    list[str] | None, Option("--role", metavar="ROLE", help="What you are, such as finance. Repeatable.")
]
Reason = Annotated[str | None, Option(metavar="TEXT", help="Why, for the audit.")]
AgentName = Annotated[
    str | None,
    Option("--agent", metavar="FILE[:NAME]", help="A TOML or Python file. Default: the built-in agent."),
]
Workspace = Annotated[
    Path | None, Option(metavar="FOLDER", help="Where it works. Default: the current folder.")
]
Allow = Annotated[
    list[str] | None, Option(metavar="RULE", help="Allow this, as in 'exec:pytest *'. Repeatable.")
]
Ask = Annotated[list[str] | None, Option(metavar="RULE", help="Ask about this. Repeatable.")]
Deny = Annotated[list[str] | None, Option(metavar="RULE", help="Never allow this. Repeatable.")]
RulesFile = Annotated[Path | None, Option(metavar="FILE", help="Remembered rules, kept between runs.")]
Unattended = Annotated[bool, Option("--unattended", help="Deny at once whatever would ask.")]
OnlyAgent = Annotated[str | None, Option("--agent", metavar="NAME", help="Only this agent's runs.")]


def agent_options(
    agent: str | None, workspace: Path | None, rules: Path | None, **policy: object
) -> dict[str, object]:
    """The fields of `AgentOptions` that bear on what an agent may do."""
    file, name = _file_and_name(agent)
    paths = {"file": file, "workspace": workspace, "rules": rules}
    return {
        "name": name,
        # Unlike Path's method, this leaves an unknown ~user for the reader of the file to report.
        **{key: Path(os.path.expanduser(path)).absolute() for key, path in paths.items() if path},  # noqa: PTH111
        **{key: value for key, value in policy.items() if value},
    }


def _file_and_name(agent: str | None) -> tuple[Path | None, str | None]:
    if agent is None:
        return None, None
    file, colon, name = agent.rpartition(":")
    if not colon or "/" in name or Path(agent).exists():
        return Path(agent), None
    return Path(file), name


def read_labels(pairs: list[str] | None) -> dict[str, str] | None:
    for pair in pairs or ():
        if not pair.isprintable():
            raise BadParameter(f"{pair!r} is not written KEY=VALUE.", param_hint="--label")
    try:
        return read_label_pairs(pairs or ()) or None
    except InvalidInput as error:
        raise BadParameter(str(error), param_hint="--label") from None


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # Containers often run as a user that has no name.
        return f"uid {os.getuid()}"
