"""How to reach an MCP server, and how far its tools are trusted."""

import os
import re
import shlex
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Annotated, ClassVar, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, StrictBool, model_validator

from outlast.base.errors import ToolError
from outlast.base.records import Duration, InputModel
from outlast.base.redaction import SECRET_NAME, Redactor
from outlast.toolkit.tool import TIMEOUT

from .secrets import in_command, in_setting, in_url

LABELS = ("read_only", "idempotent", "repeatable", "private", "untrusted", "sends")
_LAUNCHER = re.compile(r"uvx?|npx|bunx?|pipx|pnpm|node|deno|python[\d.]*|run|dlx")

Names = Annotated[tuple[str, ...], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]
Label = StrictBool | Names


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Target:
    """A server's settings with the worker's variables filled in. It has `words` or a `url`."""

    name: str
    words: list[str]
    env: dict[str, str]
    cwd: Path | None
    url: str | None
    headers: dict[str, str]
    sse: bool
    redactor: Redactor


class Server(InputModel):
    """The options of `mcp`."""

    model_config = {"hide_input_in_errors": True}  # noqa: RUF012
    # How a variable of the worker is written, where the settings come from a file.
    VARIABLE: ClassVar[re.Pattern[str] | None] = None

    name: str | None = Field(default=None, min_length=1, max_length=100)
    command: str | tuple[str, ...] | None = Field(default=None, repr=False)
    args: tuple[str, ...] | None = Field(default=None, repr=False)
    env: Names | dict[str, str] = Field(default=(), repr=False)
    cwd: Path | None = None
    url: str | None = Field(default=None, repr=False)
    headers: dict[str, str] = Field(default={}, repr=False)
    sse: StrictBool = False
    secrets: Names = Field(default=(), repr=False)
    timeout: Duration = TIMEOUT
    connect_timeout: Duration = timedelta(seconds=20)
    prefix: str = Field(default="", pattern=r"^[A-Za-z0-9_-]{0,32}$")
    tools: Names | None = None
    read_only: Label = False
    idempotent: Label = False
    repeatable: Label = False
    private: Label = True
    untrusted: Label = True
    sends: Label = True

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either a command or a url")
        if self.url is not None:
            if self.args or self.env or self.cwd:
                raise ValueError("args, env and cwd go with a command. A url takes headers")
            if not (self._is_deferred(self.url) or _host(self.url)):
                raise ValueError('a url looks like "https://host/mcp"')
        elif self.headers or self.sse:
            raise ValueError(f"{'sse goes' if self.sse else 'headers go'} with a url. A command takes env")
        elif not (self.words and self.words[0]) or "\0" in "".join(self.words):
            raise ValueError("the command needs a program, and cannot hold a NUL character")
        elif re.match(r"\w+=", self.words[0]):
            raise ValueError("no shell runs the command, so give its variables as env")
        if not all(re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII) for name in self.env):
            raise ValueError("env takes names alone, or names with their values as a mapping")
        if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in self.headers):
            raise ValueError('the name of a header has only letters, digits, "-", "_" and "."')
        return self

    @property
    def words(self) -> list[str]:
        """A command that stands alone is split as a shell would, unless it is the path of a file."""
        if not isinstance(self.command, str):
            return [*(self.command or ()), *(self.args or ())]
        if self.args is not None or os.path.isfile(Path(self.cwd or "", self.command)):  # noqa: PTH113
            return [self.command, *(self.args or ())]
        return shlex.split(self.command)

    @property
    def title(self) -> str:
        """What errors call the server. It never holds a credential."""
        if self.name or self.url:
            return self.name or _host(self.url or "") or "mcp"
        words = self.words
        for word in words:
            if word.startswith("-") and word not in ("-y", "-m"):
                break
            if not word.startswith("-") and not _LAUNCHER.fullmatch(Path(word).name):
                return Redactor([*in_command(words), *self.secrets]).text(Path(word).name) or "mcp"
        return Path(words[0]).name

    def label(self, label: str, tool: str) -> bool:
        value: bool | tuple[str, ...] = getattr(self, label)
        return value if isinstance(value, bool) else tool in value

    def target(self) -> Target:
        """Read the worker's variables as they are now."""
        secrets: list[str] = []
        words = [self._fill(word, secrets) for word in self.words]
        url = self.url and self._fill(self.url, secrets).strip()
        headers = {name: self._fill(value, secrets).strip() for name, value in self.headers.items()}
        if isinstance(self.env, dict):
            env = {name: self._fill(value, secrets) for name, value in self.env.items()}
        else:
            env = {name: self._variable(name) for name in self.env}
        if url is not None and not _host(url):
            raise ToolError(f'The url of MCP server "{self.title}" must look like "https://host/mcp".')
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise ToolError(f'Header {name} of MCP server "{self.title}" must be one line of ASCII.')
        secrets += [self._fill(each, []) for each in self.secrets]
        secrets += [*in_command(words), *in_url(url or "")]
        secrets += [each for pair in (*env.items(), *headers.items()) for each in in_setting(*pair)]
        redactor = Redactor(secrets)
        return Target(
            name=self.title,
            words=words,
            env=env,
            cwd=self.cwd,
            url=url,
            headers=headers,
            sse=self.sse,
            redactor=redactor,
        )

    def _variable(self, name: str) -> str:
        if name not in os.environ:
            raise ToolError(f'MCP server "{self.title}" needs the variable {name}. Set it for the worker.')
        return os.environ[name]

    def _fill(self, text: str, secrets: list[str]) -> str:
        def value(found: re.Match[str]) -> str:
            name, default = found["name"], found.groupdict().get("default")
            filled = self._variable(name) if default is None else os.environ.get(name) or default
            if filled != default or SECRET_NAME.search(name):
                secrets.extend(in_setting(name, filled))
            return filled

        return self.VARIABLE.sub(value, text) if self.VARIABLE else text

    def _is_deferred(self, text: str) -> bool:
        return bool(self.VARIABLE and self.VARIABLE.search(text))


class ConfiguredServer(Server):
    """One server of an `.mcp.json`, which may have `${NAME}`, `${env:NAME}` and `${NAME:-default}`."""

    VARIABLE = re.compile(r"\$\{(?:env:)?(?P<name>[A-Za-z_]\w*)(?::-(?P<default>[^{}]*))?\}", re.ASCII)


class ServerTable(Server):
    """One `[[mcp]]` table of an agent file, in which `${NAME}` stands for a variable of the worker."""

    VARIABLE = re.compile(r"\$\{(?P<name>[A-Za-z_]\w*)\}", re.ASCII)

    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        pairs = {"env": self.env if isinstance(self.env, dict) else {}, "headers": self.headers}
        places = {
            "command": list(in_command(self.words, certain=True)),
            "url": list(in_url(self.url or "", certain=True)),
            "secrets": list(self.secrets),
        } | {
            f"{table}.{name}": list(in_setting(name, value, certain=True))
            for table, values in pairs.items()
            for name, value in values.items()
        }
        for place, found in places.items():
            if any(each and not self._is_deferred(each) and each[:1] not in "/~" for each in found):
                raise ValueError(
                    f'{place} holds a secret. Put it in a variable, and write "${{NAME}}" in its place'
                )
        return self


def _host(url: str) -> str | None:
    try:
        parts = urlsplit(url)
        return parts.hostname if parts.scheme in ("http", "https") and parts.port != 0 else None
    except ValueError:
        return None
