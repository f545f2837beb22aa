"""What a chat front end posts."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Self

from outlast.base.errors import InvalidInput
from outlast.base.media import Media
from outlast.core.protocol.requests import Choice

_ONLY_FILES = "See the attached files."


@dataclass(frozen=True, slots=True)
class Incoming:
    """The user's last message and decisions, from a request's body. Its other messages never reach a model.

    Attributes:
        chat_id: The browser's name for the chat. Anyone can send any, so put the user's id in the run's.
        text: Empty if the request only decides, or asks for the reply again.
        decisions: The id of each request that the user has decided, the choice, and an answer's text.
        body: The body itself.
    """

    chat_id: str
    text: str = ""
    message_id: str | None = None
    attachments: tuple[Media, ...] = ()
    decisions: tuple[tuple[str, Choice, str | None], ...] = ()
    body: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def read(cls, body: Any) -> Self:
        """Read the parsed JSON of either protocol, or raise `InvalidInput`. A file's URL is never fetched."""
        match body:
            case {"threadId": str(chat_id), "messages": [*messages]} | {
                "id": str(chat_id),
                "messages": [*messages],
            } if all(isinstance(each, dict) and isinstance(each.get("id"), str) for each in messages):
                decisions = tuple(_decisions(body, messages))
            case _:
                raise InvalidInput(
                    'The body needs "messages", each with an "id", and a "threadId" or an "id".'
                )
        last = messages[-1] if messages else {}
        # A message that has its id from a run's history is not new.
        if last.get("role") != "user" or last["id"].startswith("outlast-"):
            return cls(chat_id, decisions=decisions, body=body)
        content = last.get("parts", last.get("content"))
        parts = [_part(each) for each in (content if isinstance(content, list) else [content])]
        files = tuple(each for each in parts if isinstance(each, Media))
        text = "\n\n".join(each for each in parts if isinstance(each, str) and each.strip())
        if not text and not files:
            raise InvalidInput("The message is empty. Send some text or a file.")
        return cls(chat_id, text or _ONLY_FILES, last["id"], files, decisions, body)


def _part(part: Any) -> str | Media:
    match part:
        case str(text) | {"type": "text", "text": str(text)}:
            return text
        case {"source": {"type": "data", "value": str(data), "mimeType": kind}}:
            return Media.parse({"data": data, "media_type": kind}, "A file")
        case {"type": "file", "url": str(url)} if url.startswith("data:") and ";base64," in url:
            fields = {"media_type": part.get("mediaType"), "name": part.get("filename")}
            return Media.parse({"data": url.partition(";base64,")[2], **fields}, "A file")
    raise InvalidInput("A message takes text and files. Send a file's content in base64, not its address.")


def _decisions(body: Any, messages: list[dict[str, Any]]) -> Iterator[tuple[str, Choice, str | None]]:
    # The AI SDK keeps its old decisions, and names the message that has the new ones unless that is the last.
    named = [each for each in messages if each["id"] == body.get("messageId")]
    lists = (body.get("resume"), *(each.get("parts") for each in named or messages[-2:]))
    for item in (item for each in lists if isinstance(each, list) for item in each):
        match item:
            case {"state": "approval-responded", "approval": {"id": str(key), "approved": bool(yes)}} | {
                "status": "resolved",
                "interruptId": str(key),
                "payload": {"approved": bool(yes)},
            }:
                yield key, "approve" if yes else "deny", None
            case {"status": "resolved", "interruptId": str(key), "payload": {"text": str(text)}}:
                yield key, "answer", text
            case {"status": "resolved"}:
                raise InvalidInput('A resolved interrupt needs a "payload" with "approved" or "text".')
