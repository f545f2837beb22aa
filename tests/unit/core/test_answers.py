"""Reading what models really write: typed answers, and calls that came out as text."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from outlast import InvalidInput
from outlast.core.replies.answers import AnswerType
from outlast.core.replies.calls_in_text import has_call_in_text
from outlast.core.replies.embedded_json import embedded_json


class Bill(BaseModel):
    total: int


class Loose(BaseModel):
    total: int | None = None


CALL = '{"name": "refund", "arguments": {"cents": 5}}'
values = st.recursive(
    st.none() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)
prose = st.text(st.characters(exclude_characters="{["))


@pytest.mark.parametrize(
    "text",
    [
        '{"total": 3}',
        'Here you go: {"total": 3}',
        '{"total": 3}\nI added 1 and 2 [see above].',
        'Sure:\r\n```json\r\n{"total": 3}\r\n```\r\nAnything else?',
        'From {"items": [1, 2]} I get {"total": 3}, so: {"total":3}',
        'The {total} is in ```{"total": 3}```',
        f'The schema is {json.dumps(Bill.model_json_schema())}, so {{"total": 3}}',
    ],
)
def test_a_typed_answer_is_found_among_words(text):
    assert AnswerType(Bill).read(text) == Bill(total=3)


@pytest.mark.parametrize(
    ("kind", "text", "why"),
    [
        (Bill, 'Either {"total": 3} or {"total": 4}', "2 JSON values"),
        (Bill, '{"old": oops, "draft": {"total": 3}}', "not valid JSON"),
        (Bill, 'So: {"draft": {"total": 3}, "total": ', "not valid JSON"),
        (Bill, '{"draft": {"total": 3}}', "total: it is missing"),
        (Bill, "Three.", "not valid JSON"),
        (Bill, json.dumps(Bill.model_json_schema()), "is a schema"),
        (Loose, json.dumps(Loose.model_json_schema()), "is a schema"),
        (Loose, '{"properties": {"total": 3}}', "is a schema"),
        (dict[str, str], json.dumps(AnswerType(dict[str, str]).schema), "is a schema"),
        (Bill, "[" * 100_000, "not valid JSON"),
    ],
    ids=range(10),
)
def test_what_is_not_plainly_the_answer_is_refused(kind, text, why):
    with pytest.raises(InvalidInput, match=why):
        AnswerType(kind).read(text)


@given(prose, st.lists(values) | st.dictionaries(st.text(), values), prose)
def test_json_among_any_words_is_found_whole(before, value, after):
    assert embedded_json(before + json.dumps(value) + after) == [value]


@given(st.text('{}[]",: \\`a1<>'))
def test_no_text_breaks_the_readers(text):
    assert all(isinstance(value, dict | list) for value in embedded_json(text))
    assert has_call_in_text(text, ["refund"]) is False


@pytest.mark.parametrize(
    "text",
    [
        f"<tool_call>{CALL}</tool_call>",
        f"Let me do that.\n<tool_call>\n[{CALL}]\n</tool_call>\nDone!",
        '<tool_call>{"name": "made_up", "argu',
        "<tool_call>refund\n<arg_key>cents</arg_key>",
        "<function=refund><parameter=cents>5</parameter></function>",
        '<function_calls>\n<invoke name="refund">',
        '[TOOL_CALLS]refund{"cents": 5}',
        f"[TOOL_CALLS] [{CALL}]",
        f"<|python_tag|>{CALL}",
        "<｜tool▁calls▁begin｜>",
        "```tool_code\nrefund(cents=5)\n```",
        CALL,
        f"I will call:\n```json\n[{CALL}]\n```",
        f'{{"tool_calls": [{{"type": "function", "function": {CALL}}}]}}',
    ],
)
def test_a_call_written_as_text_is_recognised(text):
    assert has_call_in_text(text, ["refund"])


@pytest.mark.parametrize(
    "text",
    [
        "I fixed the parser for the <tool_call> tag.",
        f"They write `<tool_call>{CALL}</tool_call>`, as here:\n```\n<tool_call>{CALL}</tool_call>\n```",
        f"I sent {CALL} and it worked.",
        '{"name": "Order 5", "arguments": {}}',
        '{"name": "refund", "count": 2}',
        json.dumps({"example": "<tool_call>{}</tool_call>"}),
    ],
)
def test_words_about_calls_are_an_answer(text):
    assert not has_call_in_text(text, ["refund"])


def test_a_typed_answer_may_have_the_shape_of_a_call():
    assert not has_call_in_text(CALL, ["refund"], ["name", "arguments"])
