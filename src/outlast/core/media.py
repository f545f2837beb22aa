"""Images and other binary content, in tasks and tool results."""

import base64
import os
import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, PlainSerializer, model_validator

from .base import Given

MAX_MEDIA = 16 * 1024 * 1024
# Vendors take 5 MB of base64.
MAX_IMAGE = 3_750_000
MAX_IMAGES = 20

_SIGNATURES = {
    "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
    "image/jpeg": re.compile(rb"\xff\xd8\xff"),
    "image/gif": re.compile(rb"GIF8[79]a"),
    "image/webp": re.compile(rb"RIFF....WEBP", re.DOTALL),
}


def _decode(value: Any) -> Any:
    return base64.b64decode(value, validate=True) if isinstance(value, str) else value


def _encode(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _image_type(data: bytes) -> str | None:
    return next((kind for kind, signature in _SIGNATURES.items() if signature.match(data)), None)


class Media(Given):
    """Bytes that are kept whole with the run. The model sees an image, and is told of anything else."""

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
    def _type_by_content(cls, fields: Any) -> Any:
        # A vendor refuses an image whose type is misstated, and would go on refusing every later request.
        data = _decode(fields.get("data")) if isinstance(fields, dict) else None
        if not isinstance(data, bytes):
            return fields
        return {**fields, "data": data} | ({"media_type": kind} if (kind := _image_type(data)) else {})

    @classmethod
    def from_file(cls, path: str | os.PathLike[str]) -> Self:
        with Path(path).open("rb") as file:
            return cls.parse({"data": file.read(MAX_MEDIA + 1)}, str(path))

    @property
    def base64(self) -> str:
        return _encode(self.data)

    @property
    def visible(self) -> bool:
        """Whether a model can be shown it."""
        return len(self.data) <= MAX_IMAGE and _image_type(self.data) is not None

    def __str__(self) -> str:
        return f"[{self.media_type}, {len(self.data):,} bytes{'' if self.visible else ', kept with the run'}]"


class Image(Media):
    """A PNG, JPEG, GIF or WebP image. In JSON, `data` is base64."""

    @model_validator(mode="after")
    def _is_one(self) -> Self:
        if not self.visible:
            raise ValueError(f"an image is a PNG, JPEG, GIF or WebP file of at most {MAX_IMAGE:,} bytes")
        return self


def visible(media: tuple[Media, ...]) -> tuple[Media, ...]:
    return tuple(each for each in media if each.visible)[:MAX_IMAGES]
