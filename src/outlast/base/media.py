"""Images, PDFs and other files, in tasks and tool results."""

import base64
import json
import os
import re
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, ValidationInfo, model_validator

from .records import STORED, InputModel

MAX_MEDIA = 16 * 1024 * 1024
MAX_SHOWN = 20
PDF = "application/pdf"

_TEXT_TYPE = re.compile(
    r"text/.*|application/(?:.*\+)?(?:json|x-ndjson|xml|(?:x-)?yaml|toml|javascript|sql)(?:;.*)?"
)
_PAGE = re.compile(rb"/Type\s{0,8}/Page\b")
_BYTES_A_PAGE = 30_000
_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
    PDF: re.compile(rb"(?:\xef\xbb\xbf)?\s{0,1024}%PDF-"),
}


def _decode(value: Any) -> Any:
    return base64.b64decode(value, validate=True) if isinstance(value, str) else value


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _type_of(data: bytes) -> str | None:
    return next((kind for kind, signature in _SIGNATURES.items() if signature.match(data)), None)


def _as_text(data: bytes) -> str | None:
    try:
        return None if b"\0" in data else data.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        return None


class Media(InputModel):
    """A file, kept whole with the run. The model gets an image, a PDF or text, and is told of others."""

    data: Annotated[
        bytes,
        Field(max_length=MAX_MEDIA, repr=False),
        BeforeValidator(_decode),
        PlainSerializer(_encode, return_type=str, when_used="json"),
    ]
    media_type: str = Field(default="application/octet-stream", max_length=200)
    name: str | None = Field(default=None, max_length=255, exclude_if=lambda name: name is None)

    @model_validator(mode="before")
    @classmethod
    def _type_by_content(cls, fields: Any, info: ValidationInfo) -> Any:
        # A vendor refuses an image whose type is misstated, and would go on refusing every later request.
        data = _decode(fields.get("data")) if isinstance(fields, dict) else None
        if not isinstance(data, bytes) or info.context is STORED:
            return fields
        kind = _type_of(data) or fields.get("media_type") or (_as_text(data) is not None and "text/plain")
        return {**fields, "data": data} | ({"media_type": kind} if kind else {})

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        with Path(path).open("rb") as file:
            return cls.parse({"data": file.read(MAX_MEDIA + 1), "name": Path(path).name}, str(path))

    @property
    def base64(self) -> str:
        return _encode(self.data)

    @property
    def is_image(self) -> bool:
        return _type_of(self.data) not in (None, PDF)

    @property
    def is_pdf(self) -> bool:
        return _type_of(self.data) == PDF

    @property
    def text(self) -> str | None:
        """The content, if it is a text file in UTF-8."""
        return _as_text(self.data) if _TEXT_TYPE.fullmatch(self.media_type) else None

    @cached_property
    def pages(self) -> int:
        """About how many pages a PDF has. Where its index is compressed, the guess goes by its size."""
        return len(_PAGE.findall(self.data)) or len(self.data) // _BYTES_A_PAGE + 1

    def in_words(self, *, shown: bool = True) -> str:
        """What stands for it in a message's text: a text file's content, or else a line about the file."""
        if (text := self.text) is not None:
            name = f" name={json.dumps(self.name, ensure_ascii=False)}" if self.name else ""
            return f"<file{name}>\n{text}\n</file>"
        kept = "" if shown and (self.is_image or self.is_pdf) else ", kept with the run"
        return f"[{f'{self.name}, ' if self.name else ''}{self.media_type}, {len(self.data):,} bytes{kept}]"

    def __str__(self) -> str:
        return self.in_words()


class Image(Media):
    """A PNG, JPEG, GIF or WebP image. In JSON, `data` is base64."""

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if not self.is_image:
            raise ValueError("an image is a PNG, JPEG, GIF or WebP file")
        return self


def _readable(media: Media) -> Media:
    if media.is_image or media.is_pdf or media.text is not None:
        return media
    # Browsers type a file by its name, so a CSV may come as Excel's and source code as bytes or video.
    if media.media_type.startswith(("image/", PDF)) or _as_text(media.data) is None:
        raise ValueError(
            f"{media.name or 'it'} is not a PNG, JPEG, GIF or WebP image, a PDF, or text in UTF-8. "
            "Save it as one of those"
        )
    return media.replace(media_type="text/plain")


Attachment = Annotated[Media, AfterValidator(_readable)]


def positions_shown(media: tuple[Media, ...]) -> tuple[int, ...]:
    """Which of a message's files the model gets beside the text."""
    return tuple(at for at, each in enumerate(media) if each.is_image or each.is_pdf)[:MAX_SHOWN]
