"""What a person sees before deciding. Whatever a model chose stands behind a bar, whole."""

import json

from outlast.core.requests import CHOICES, Request

from ..terminal import BAR, Line, quoted
from .figures import moment

_DIFF = {"+": "green", "-": "red", "@": "cyan"}


def request_lines(request: Request) -> list[Line]:
    title = f"{request.kind.capitalize()} needed" + (f" for {request.tool}" if request.tool else "")
    lines: list[Line] = [
        [(title, "bold yellow"), "  ", request.request_id],
        [(f"  run {request.run_id}, expires {moment(request.expires_at)}", "dim")],
        _heading("Why"),
        [BAR, request.reason],
    ]
    if read := [name for name, flag in request.taint if flag]:
        lines.append([BAR, f"the run has read {' and '.join(read)} data"])
    if request.text:
        lines += [_heading("Text"), *quoted(request.text)]
    if request.arguments is not None:
        lines.append(_heading("Arguments" if request.arguments else "No arguments"))
        lines += [
            [BAR, f"{name if name.isidentifier() else _json(name)}: {_json(value)}"]
            for name, value in request.arguments.items()
        ]
    if request.preview:
        lines.append(_heading("Preview"))
        for text in request.preview.removesuffix("\n").split("\n"):
            lines += quoted(text, _DIFF.get(text[:1], ""))
    return lines


def how_to_decide(request: Request) -> list[Line]:
    if request.kind == "recovery":
        commands = [f"resolve {request.request_id} {'|'.join(CHOICES['recovery'])}"]
    else:
        commands = [f"{choice} {request.request_id}" for choice in CHOICES[request.kind]]
    return [_heading("Decide with"), *([f"    outlast {command}"] for command in commands)]


def _heading(text: str) -> Line:
    return [(f"  {text}", "bold")]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
