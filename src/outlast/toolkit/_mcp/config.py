"""`mcp_config`: the servers of an `.mcp.json`, as Claude Code, Cursor and VS Code write it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from outlast.base.errors import InvalidInput
from outlast.base.extras import require
from outlast.base.text import clip, digest, scrub_json, suggest
from outlast.base.text_files import read_text
from outlast.toolkit.toolset import Toolset

from .settings import ConfiguredServer
from .toolset import Options, ServerTools, as_fields

_TYPES = ("stdio", "http", "streamable-http", "streamableHttp", "sse")
_URL_KEYS = ("url", "serverUrl", "httpUrl")
_EDITOR_FOLDERS = (".vscode", ".cursor")
_INPUT = re.compile(r"\$\{input:[\w.-]*\}")


def mcp_config(path: str | os.PathLike[str], options: Mapping[str, Options] | None = None) -> list[Toolset]:
    """The tools of each server in an `.mcp.json`, with the server's name as their prefix.

    The file says how to reach a server, and has no say in labels or policy.

    Args:
        options: Options of `mcp` by the server's name, as in `{"git": {"read_only": ["git_log"]}}`.
    """
    require("mcp", "An MCP server")
    file, options = Path(os.path.expanduser(path)).absolute(), options or {}  # noqa: PTH111
    servers = _servers(file)
    if unknown := [name for name in options if name not in servers]:
        raise InvalidInput(f'{file} has no server "{unknown[0]}". {suggest(unknown[0], servers)}')
    folder = file.parent.parent if file.parent.name in _EDITOR_FOLDERS else file.parent
    toolsets: list[Toolset] = []
    prefixes: set[str] = set()
    for name, entry in servers.items():
        what = f'Server "{clip(name, 100)}" in {file}'
        if not isinstance(entry, dict):
            raise InvalidInput(f'{what} must be an object with a "command" or a "url".')
        if entry.get("disabled") is True or entry.get("enabled") is False:
            continue
        prefix = re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("_")[:32]
        if not prefix or prefix in prefixes:
            prefix = f"{prefix[:25] or 'mcp'}_{digest(name)[:6]}"
        prefixes.add(prefix)
        fields = {"name": clip(name, 100) or prefix, "prefix": prefix, **_fields(entry, folder, what)}
        server = ConfiguredServer.parse(fields | as_fields(options.get(name, {})), what)
        toolsets.append(ServerTools(server, config=file))
    return toolsets


def _servers(file: Path) -> dict[str, object]:
    import json5

    text = read_text(file)
    try:
        config = scrub_json(json5.loads(text))
    except (ValueError, RecursionError) as error:
        problem = clip(str(error).replace("<string>:", "line "), 200)
        raise InvalidInput(f"{file} is not valid JSON: {problem}.") from None
    if isinstance(config, dict):
        if isinstance(servers := config.get("mcpServers", config.get("servers")), dict):
            return servers
        # A plugin's file has the servers alone.
        if all(isinstance(each, dict) and {"command", *_URL_KEYS} & set(each) for each in config.values()):
            return config
    raise InvalidInput(f'{file} needs an object "mcpServers" or "servers", with a key for each server.')


def _fields(entry: dict[str, Any], folder: Path, what: str) -> dict[str, object]:
    """How to reach the server. Other keys, such as a client's list of approved tools, are passed over."""
    kind, url = entry.get("type"), next(filter(None, map(entry.get, _URL_KEYS)), None)
    if kind is not None and kind not in _TYPES:
        raise InvalidInput(f'{what} has the type "{clip(str(kind), 40)}". Use "stdio", "http" or "sse".')
    if entry.get("envFile"):
        raise InvalidInput(f'{what} has an envFile, which is not read. Write "${{NAME}}" under "env".')

    def text(value: object) -> object:
        if isinstance(value, list):
            return [text(each) for each in value]
        if isinstance(value, dict):
            return {key: text(each) for key, each in value.items() if each is not None}
        if isinstance(value, int | float):
            return str(value).lower()
        if not isinstance(value, str):
            return value
        if asked := _INPUT.search(value):
            raise InvalidInput(f'{what} asks an editor for {asked[0]}. Write "${{NAME}}" for a variable.')
        return value.replace("${workspaceFolder}", str(folder)).replace("${userHome}", str(Path.home()))

    command = entry.get("command")
    if url and kind != "stdio" and (kind or not command):
        sse = kind == "sse" if kind else str(url).partition("?")[0].rstrip("/").endswith("/sse")
        return {"url": text(url), "headers": text(entry.get("headers") or {}), "sse": sse}
    # What a variable stands for may have spaces, so a command that has one is a single word.
    args = entry.get("args") or ([] if "${" in str(command) else None)
    cwd = text(entry.get("cwd") or ".")
    return {
        "command": text(command),
        "args": text(args),
        "env": text(entry.get("env") or {}),
        "cwd": folder / os.path.expanduser(cwd) if isinstance(cwd, str) else cwd,  # noqa: PTH111
    }
