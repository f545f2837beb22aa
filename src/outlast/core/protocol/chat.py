"""A conversation as people see it: what was said, without calls, results or notices."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field, model_validator

from outlast.base.limits import MAX_TEXT
from outlast.base.media import MAX_SHOWN, Attachment
from outlast.base.records import InputModel, empty

MAX_HISTORY = 10_000


class Message(InputModel):
    """A message of a conversation, as `Run.messages` lists it and `history` takes it.

    Attributes:
        text: In `history`, it may be given as `content`.
        id: Its place in its run, for `before`.
        message_id: The id that it was sent with.
    """

    role: Literal["user", "assistant"]
    text: str = Field(pattern=r"\S", max_length=MAX_TEXT)
    attachments: tuple[Attachment, ...] = Field(default=(), max_length=MAX_SHOWN, exclude_if=empty)
    at: datetime | None = None
    by: str | None = None
    id: str | None = None
    message_id: str | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _content_is_text(cls, data: Any, validate: Any) -> Any:
        if isinstance(data, dict) and "text" not in data:
            data = {"text" if key == "content" else key: value for key, value in data.items()}
        return validate(data)
