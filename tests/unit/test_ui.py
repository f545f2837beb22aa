"""The chat streams, over events that are given and not run."""

import asyncio
import json
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest

from outlast import InvalidInput, ui
from outlast.client import TextDelta, TextReset
from outlast.core.context.messages import Call
from outlast.core.log import entries as e
from outlast.core.protocol.chat import Message
from outlast.presentation import describe_entry


def claim(seq):
    return e.ModelCalled(seq=seq, step="s", attempt=1, purpose="turn", model="m", priced=True)


def billed(kind, seq, **fields):
    return kind(seq=seq, step="s", purpose="turn", model="m", cost_usd=0, **fields)


def deltas(*texts):
    return [TextDelta(text=text) for text in texts]


BROKE = billed(e.ModelFailed, 3, error={"kind": "cut", "message": "A secret."}, cut=True)
ANSWER = billed(e.Replied, 5, text="Hello there.")
LIVE = [
    e.Heard(seq=1),
    claim(2),
    *deltas("Go", "od"),
    TextReset(),
    BROKE,
    claim(4),
    *deltas("Hel", "lo ", "there."),
    ANSWER,
]
STORED = [e.Heard(seq=1), claim(2), BROKE, claim(4), *deltas("Hello there."), ANSWER]


class Given:
    """A run whose reply is these events. An exception is raised, and a future is awaited."""

    id, message_id = "r", None

    def __init__(self, *events):
        self.events = events

    async def begun(self):
        pass

    async def messages(self, **_):
        return [Message(role="user", text="Hi.", id="1.0")]

    async def info(self):
        return SimpleNamespace(state="ended")

    async def tool_calls(self):
        return [SimpleNamespace(call=1, arguments={"order": 7})]

    async def reply_events(self, since):
        for event in self.events:
            if isinstance(event, Exception):
                raise event
            yield await event if isinstance(event, asyncio.Future) else event


async def body(response):
    return b"".join([chunk async for chunk in response]).decode()


def frames(text):
    return [json.loads(each) for each in re.findall(r"^data: (\{.*)", text, re.MULTILINE)]


def texts(text):
    """What a strict client shows in the end."""
    shown, active = {}, set()
    for frame in frames(text):
        key = frame.get("id") or frame.get("messageId")
        match frame["type"]:
            case "text-start" | "TEXT_MESSAGE_START":
                assert key not in shown
                shown[key] = ""
                active.add(key)
            case "text-delta" | "TEXT_MESSAGE_CONTENT":
                assert key in active
                shown[key] += frame["delta"]
            case "text-end" | "TEXT_MESSAGE_END":
                active.remove(key)
                if "providerMetadata" in frame:
                    assert shown.pop(key).endswith("[withdrawn]")
            case "MESSAGES_SNAPSHOT":
                assert frame["messages"][0]["content"] == "Hi."
                shown = {each["id"]: each["content"] for each in frame["messages"][1:]}
    assert not active
    return list(shown.values())


@pytest.mark.parametrize("stream", [ui.vercel, ui.ag_ui])
@pytest.mark.parametrize("later", [LIVE, STORED], ids=["live", "stored"])
async def test_a_stream_that_goes_on_after_any_event_neither_doubles_nor_loses_text(stream, later):
    whole = await body(stream(Given(*LIVE)))
    cuts = list(re.finditer(r"id: (.*)\ndata: .*\n\n", whole))
    assert len(cuts) > 6
    for cut in cuts:
        rest = stream(Given(*later), last_event_id=cut[1])
        assert texts(whole[: cut.end()] + await body(rest)) == ["Hello there."], cut[1]
    assert (rest.status_code, "secret" in whole) == (204, False)


@pytest.mark.parametrize("stream", [ui.vercel, ui.ag_ui])
async def test_text_that_the_record_replaces_and_a_reply_that_was_cut_off_are_taken_back(stream):
    cut_off = [claim(2), *deltas("Hel"), billed(e.Replied, 3, text="Hel", stop="max_tokens")]
    replaced = [claim(4), *deltas("Other"), TextReset(), *deltas("Hello there."), ANSWER]
    assert texts(await body(stream(Given(*cut_off, *replaced)))) == ["Hello there."]


async def test_a_shown_tool_has_its_arguments_in_a_later_reply_and_bad_ones_are_left_out():
    late = e.Returned(seq=2, call=1, tool="find", status="ok", text="Shipped.")
    bad = billed(e.Replied, 3, first_call=2, calls=[Call(id="c", name="find", arguments="{")])
    sent = frames(await body(ui.vercel(Given(late, bad), show=["find"])))
    assert [each.get("input", each.get("output")) for each in sent[1:4]] == [{"order": 7}, "Shipped.", {}]


@pytest.mark.parametrize("events", [[], [RuntimeError("A secret.")]])
async def test_a_run_that_never_began_or_cannot_be_read_is_an_error_without_details(events):
    last = frames(await body(ui.ag_ui(Given(*events))))[-1]
    assert (last["type"], last["code"], "secret" in last["message"]) == ("RUN_ERROR", "failed", False)


async def test_a_silent_stream_is_kept_alive_and_stops_when_the_browser_goes(monkeypatch):
    monkeypatch.setattr("outlast.ui._sse._KEEP_ALIVE_SECONDS", 0.001)
    silence, gone, sent = asyncio.Future(), asyncio.Event(), []

    async def send(message):
        sent.append(message)
        if message.get("body") == b": keep-alive\n\n":
            gone.set()

    async def receive():
        await gone.wait()
        return {"type": "http.disconnect"}

    await ui.vercel(Given(silence))({}, receive, send)

    assert (silence.cancelled(), len(asyncio.all_tasks())) == (True, 1)
    assert dict(sent[0]["headers"])[b"x-vercel-ai-ui-message-stream"] == b"v1"


def test_it_needs_no_web_framework():
    code = (
        "import sys; sys.modules['starlette'] = None; import outlast; print(outlast.ui.EventStream.__base__)"
    )
    assert "object" in subprocess.check_output([sys.executable, "-c", code], text=True, timeout=100)


def posted(*parts, key="m"):
    return {"id": "chat", "messages": [{"id": key, "role": "user", "parts": list(parts)}]}


def test_a_file_alone_is_a_message_and_one_from_the_history_is_not():
    file = {"type": "file", "url": "data:text/plain;base64,Tm90ZXM="}
    assert ui.Incoming.read(posted(file)).text == "See the attached files."
    assert ui.Incoming.read(posted(file, key="outlast-1.0")).text == ""


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ([], "The body needs"),
        ({"id": "chat", "messages": [3]}, "The body needs"),
        (posted(), "empty"),
        (posted({"type": "file", "url": "https://example.com/a.pdf"}), "not its address"),
        (posted({"type": "file", "url": "data:text/plain;base64,?"}), "A file"),
        (
            {"threadId": "t", "messages": [], "resume": [{"status": "resolved", "interruptId": "q"}]},
            "payload",
        ),
    ],
)
def test_a_bad_body_is_refused(given, said):
    with pytest.raises(InvalidInput, match=said):
        ui.Incoming.read(given)


@pytest.mark.parametrize("options", [{"show": "find"}, {"last_event_id": "7"}])
def test_bad_options_are_refused(options):
    with pytest.raises(InvalidInput):
        ui.vercel(Given(), **options)


def test_imported_messages_get_ids_of_their_own():
    roles = ["assistant", "user", "assistant", "user", "assistant", "assistant"]
    ids = ["1.0", "1.1", "1.2", "1.3", "3.0", "6.0"]
    listed = ui.vercel_messages(
        Message(role=role, text="x", id=key) for role, key in zip(roles, ids, strict=True)
    )
    assert [each["id"][8:] for each in listed] == ["1.0", "1.1", "1.2", "1.3", "1-reply"]


def test_a_timeline_says_what_a_message_did():
    entries = [
        e.Steered(text="Hi.", message_id="m", by="ana", answers=True),
        e.Steered(text="[removed]", message_id="m", blocked="Off topic."),
        e.Heard(defers=True),
    ]
    assert [(shown.word, shown.headline) for shown in map(describe_entry, entries)] == [
        ("message", "by ana, answers the question"),
        ("message", "blocked by a hook"),
        ("deferred", "the model goes on while its calls stay open"),
    ]
