"""What a person sees before deciding. Whatever a model chose stands behind a bar, whole."""

import json
from collections.abc import Mapping
from datetime import UTC, datetime

from outlast.core.policy.approvers import in_words
from outlast.core.protocol.requests import CHOICES, Request
from outlast.presentation import duration

from ..terminal import BAR, Line, quoted
from .figures import moment

_DIFF = {"+": "green", "-": "red", "@": "cyan"}
_MAX_SUBJECTS = 50


def request_lines(request: Request) -> list[Line]:
    title = {"question": "Answer needed", "plan": "Approval needed for a plan"}.get(
        request.kind, f"{request.kind.capitalize()} needed for {request.tool}"
    )
    seconds = (request.expires_at - datetime.now(UTC)).total_seconds()
    left = f"{duration(seconds)} left" if seconds > 0 else "no time left"
    read = " and ".join(name for name, flag in request.taint if flag) or "no private or untrusted"
    lines: list[Line] = [
        [(title, "bold yellow"), "  ", request.request_id],
        [(f"  run {request.run_id}, expires {moment(request.expires_at)} ({left})", "dim")],
        [(f"  The run has read {read} data.", "yellow" if request.taint.untrusted else "dim")],
    ]
    if request.needs:
        lines += [heading("Needs"), [BAR, in_words(request.needs)]]
    if request.approved_by:
        lines += [heading("Approved by"), *([BAR, name] for name in request.approved_by)]
    if request.kind in ("question", "plan"):
        return [*lines, heading(request.kind.capitalize()), *quoted(request.text or "")]
    lines += [heading("Why"), [BAR, request.reason]]
    if request.rule:
        lines += [heading("Rule"), [BAR, request.rule]]
    if touched := [f"{each.act}:{each.target}" for each in request.subjects if each.act != "tool"]:
        lines += [heading("Touches"), *([BAR, subject] for subject in touched[:_MAX_SUBJECTS])]
        if len(touched) > _MAX_SUBJECTS:
            lines.append([f"  and {len(touched) - _MAX_SUBJECTS:,} more"])
    if request.text:
        lines += [heading("Text"), *quoted(request.text)]
    if request.arguments is not None:
        lines += [
            heading("Arguments" if request.arguments else "No arguments"),
            *argument_lines(request.arguments),
        ]
    if request.preview:
        lines.append(heading("Preview"))
        for text in request.preview.removesuffix("\n").split("\n"):
            lines += quoted(text, _DIFF.get(text[:1], ""))
    return lines


def argument_lines(arguments: Mapping[str, object]) -> list[Line]:
    return [
        [BAR, f"{name if name.isidentifier() else _json(name)}: {_json(value)}"]
        for name, value in arguments.items()
    ]


def how_to_decide(request: Request) -> list[Line]:
    if request.kind == "recovery":
        commands = [f"resolve {request.request_id} {'|'.join(CHOICES['recovery'])}"]
    else:
        commands = [
            f"{choice} {request.request_id}{' TEXT' * (choice in ('answer', 'revise'))}"
            for choice in CHOICES[request.kind]
        ]
    role = " --role ROLE" * any(need.role for need in request.needs)
    return [heading("Decide with"), *([f"    outlast {command}{role}"] for command in commands)]


def heading(text: str) -> Line:
    return [(f"  {text}", "bold")]


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
