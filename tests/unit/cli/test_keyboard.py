"""What is typed, on a real terminal."""

import asyncio
import os
import pty
import select
import tty
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock, call

import pytest

from outlast.base.errors import RunEnded
from outlast.cli.live import keyboard, steering
from outlast.cli.live.follow import race
from outlast.cli.live.prompt import Prompt
from outlast.core.policy.rules import Subject
from support import eventually


@pytest.fixture
def terminal(monkeypatch):
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "wb", buffering=0) as keys, os.fdopen(theirs) as stdin:
        monkeypatch.setattr("sys.stdin", stdin)
        yield keys


async def test_a_late_answer_is_no_message_and_a_lost_message_is_told_of(terminal, monkeypatch):
    monkeypatch.setattr(steering, "err", err := Mock())
    run = SimpleNamespace(steer=AsyncMock(side_effect=[None, RunEnded("r")]))
    typing = steering.Steering(run, "ada")
    terminal.write(b"y\n\n\x04yes, use tabs\nToo late\n")
    await race(typing.listen(), typing.send(), eventually(lambda: "was not sent" in str(err.mock_calls)))
    assert run.steer.mock_calls == [call("yes, use tabs", by="ada"), call("Too late", by="ada")]
    assert '"y" answers nothing' in str(err.mock_calls)


@pytest.mark.parametrize("owner", ["pager", "foreground job"])
async def test_keys_that_are_for_another_program_are_left_to_it(owner, terminal, monkeypatch):
    if owner == "pager":
        tty.setcbreak(keyboard.sys.stdin)
    else:
        monkeypatch.setattr(os, "tcgetpgrp", lambda _: os.getpgrp() + 1)
    terminal.write(b"q\n")
    select.select([keyboard.sys.stdin], [], [], 30)
    assert await race(keyboard.read_line(leave_to_pager=True), asyncio.sleep(0.05, "unread")) == "unread"


@pytest.mark.parametrize(
    ("acts", "firm", "wide", "remembered"),
    [
        (["exec", "read", "write"], False, True, ["exec:*", "write:**"]),
        (["exec"], True, True, None),
        (["exec"], False, False, None),
        (["net"], False, True, None),
        (["read"], False, True, None),
    ],
)
async def test_all_is_offered_only_for_plain_edits_and_commands(
    acts, firm, wide, remembered, terminal, monkeypatch
):
    monkeypatch.setattr("outlast.cli.live.prompt.err", Mock())
    subjects = [Subject(act=act, target="example.com") for act in acts]
    request = SimpleNamespace(kind="approval", firm=firm, rule=None, subjects=subjects)
    terminal.write(b"a\nn\n")
    answer = await Prompt(request, AsyncMock(), wide=wide).ask()
    assert (answer.choice, answer.details.get("remember")) == (
        "approve" if remembered else "deny",
        remembered,
    )
