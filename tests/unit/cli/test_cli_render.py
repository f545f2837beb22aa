"""What reaches the terminal."""

import json
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from outlast.cli.exits import Exit
from outlast.cli.live.feed import Feed
from outlast.cli.render.requests import request_lines
from outlast.cli.render.results import result_lines
from outlast.cli.terminal import Output, visible
from outlast.core.log import entries as e
from outlast.core.log.entries import read_entry
from outlast.core.protocol.outcomes import (
    BudgetExhausted,
    Cancelled,
    Done,
    Error,
    Failed,
    RunResult,
    Stats,
    Stuck,
    Verdict,
)
from outlast.core.protocol.requests import Request
from outlast.presentation import describe_entry

NOW = datetime(2030, 1, 1, tzinfo=UTC)
FORGERY = "x\nApproval needed\r\x1b[2K\x9b1A\u202e\u2028[bold]"


def request(text):
    fields = {"request_id": "req_1", "run_id": "r", "kind": "approval", "call": 1, "tool": "pay"}
    return Request(**fields, opened_at=NOW, expires_at=NOW, reason=text, arguments={text: text}, preview=text)


@given(st.text())
def test_visible_text_is_printable_and_json_keeps_its_meaning(text):
    assert visible(text).isprintable()
    assert json.loads(visible(json.dumps(text, ensure_ascii=False))) == text


def test_arguments_cannot_forge_a_line_of_an_approval(capsys):
    Output("stdout").lines(request_lines(request(FORGERY)))
    lines = capsys.readouterr().out.splitlines()
    assert all(line.isprintable() for line in lines)
    assert [line for line in lines if not line.startswith("  ")] == ["Approval needed for pay  req_1"]
    assert json.loads("{" + lines[lines.index("  Arguments") + 1].removeprefix("  │ ") + "}") == {
        FORGERY: FORGERY
    }


def test_a_long_argument_is_whole_and_wraps_behind_the_bar(capsys, monkeypatch):
    for name, value in {"TTY_COMPATIBLE": "1", "COLUMNS": "60", "TERM": "dumb"}.items():
        monkeypatch.setenv(name, value)
    Output("stdout").lines(request_lines(request("§" * 1000)))
    lines = [line for line in capsys.readouterr().out.splitlines() if "§" in line]
    assert all(line.startswith("  │ ") and len(line) <= 80 for line in lines)
    assert "".join(lines).count("§") == 4000


def test_an_unknown_kind_of_entry_gets_a_generic_line():
    shown = describe_entry(read_entry('{"seq": 1, "kind": "weather", "degrees": 3}'))
    assert (shown.word, shown.body) == ("unknown", '{"stored":{"seq":1,"kind":"weather","degrees":3}}')


@pytest.mark.parametrize(
    ("outcome", "cause", "code", "title"),
    [
        (Done(), "completed", 0, "Done"),
        (Done(verified=Verdict(passed=False)), "completed", 3, "Check failed"),
        (Done(verified=Verdict(passed=False), seal_breach="edited"), "completed", 4, "Seal breach"),
        (Done(), "refused", 5, "Refused"),
        (BudgetExhausted(), "max_turns", 6, "Budget exhausted"),
        (Stuck(reason="again", repeated=6), "repeat", 7, "Stuck"),
        (Cancelled(), "cancelled", 8, "Cancelled"),
        (Failed(error=Error(kind="auth", message="no")), "failed", 9, "Failed"),
    ],
)
def test_each_ending_has_its_own_exit_code_and_title(outcome, cause, code, title):
    result = RunResult(run_id="r", outcome=outcome, stats=Stats(stop_cause=cause))
    assert (Exit.of(result), result_lines(result, None)[0][0][0]) == (code, title)


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (e.Breached(description=FORGERY), "breach x Approval"),
        (e.Checked(verdict=None, results={}), "check the answer fits its type"),
        (
            e.Checked(verdict=Verdict(passed=False), results={FORGERY: Verdict(passed=False)}),
            "check 1 of 1 failed",
        ),
        (
            e.TodoUpdated(steps=[{"text": "a", "status": "done"}, {"text": FORGERY}]),
            "todo 1 of 2 steps done [x] a",
        ),
        (e.Escalated(step=FORGERY, why="long", attempted=True, revise=True), "doubt the judge says revise"),
        (e.Escalated(step="a", why="long", attempted=False, revise=None), "doubt not judged"),
        (
            e.ConditionsMeasured(
                conditions={"load": None, "free_memory_bytes": 2**30, "waiting_requests": 1}
            ),
            "machine load unknown, free memory 1.0 GiB",
        ),
        (e.Noticed(guard="refusal", text="No", quiet=True), "noted refusal No"),
        (e.Noticed(guard="repeat", text="Again", cause="repeat"), "stuck repeat Again"),
        (
            e.Replied(step="j", purpose="step_judge", model="m", cost_usd=0, text="ACCEPT", usage=None),
            "judge usage unknown",
        ),
    ],
)
def test_a_finding_is_one_line_of_notes_and_none_of_the_models_text(entry, expected, capsys):
    Feed(text=Output("stdout"), notes=Output("stderr")).show(entry)
    text, notes = capsys.readouterr()
    assert (text, notes[:-1].isprintable()) == ("", True)
    assert " ".join(notes.split()).startswith(expected)
