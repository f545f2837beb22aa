"""Fitting a prompt's images and PDFs to what a provider takes. A note stands in for what is left out."""

import asyncio
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from outlast.base.media import Media
from outlast.core.context.messages import Message, ResultMessage, UserMessage

from ._wire.base import file_name
from .facts import Facts, MediaLimits
from .images import scale
from .protocol import ModelError

Holder = UserMessage | ResultMessage

_MANY_IMAGES = 20
_NO_ROOM = "the request has no room for it"
_NO_IMAGES = "this model refuses it"
_NO_PDFS = "this model cannot read it. Get its text in another way"
_SCALER = ThreadPoolExecutor(1, thread_name_prefix="outlast-images")
"""One image is decoded at a time, which bounds the memory."""


@dataclass(frozen=True, slots=True)
class Fitted:
    """A prompt's messages as they are sent, and those of them that still have images or PDFs.

    Attributes:
        needed: A person's latest message. To answer it without its files would mislead them.
        spare: The others. The last is the likeliest cause of a refusal.
    """

    messages: Sequence[Message]
    needed: Holder | None = None
    spare: Sequence[Holder] = ()

    @property
    def has_media(self) -> bool:
        return bool(self.needed or self.spare)


def unreadable(message: Holder, reason: str) -> ModelError:
    names = ", ".join(f'"{file_name(each)}"' for each in message.documents)
    return ModelError(
        "bad_request",
        f"The model cannot read the PDF {names}. Attach its text in its place, or use a model that reads "
        f"PDFs. {reason}",
        transient=False,
    )


async def fit(messages: Sequence[Message], limits: MediaLimits, facts: Facts, room: int) -> Fitted:
    """The same messages, with at most `room` bytes of media once that is encoded."""
    held = {
        at: each
        for at, each in enumerate(messages)
        if each.role != "assistant" and (each.images or each.documents)
    }
    if not held:
        return Fitted(messages)
    latest, unanswered = _from_people(messages)
    many = sum(len(each.images) for each in held.values()) > _MANY_IMAGES
    side = limits.side_of_many if many else limits.side
    shown: dict[int, list[Media | str]] = {}
    for at, message in held.items():
        if at == latest and message.documents and not facts.documents:
            raise unreadable(message, "This model or its provider takes none.")
        images = await _scaled(message, side, limits.image_bytes, check=facts.checks_images)
        documents = [each if facts.documents else _NO_PDFS for each in message.documents]
        shown[at] = [*images, *documents]
        for place, each in enumerate(shown[at] if facts.refused and at != latest else ()):
            if isinstance(each, Media) and hash(each.data) in facts.refused:
                shown[at][place] = _NO_IMAGES if place < len(images) else _NO_PDFS
    _leave_out_oldest(held, shown, limits.images, room)
    sent = {at: _showing(message, shown[at]) for at, message in held.items()}
    left = {at: each for at, each in sent.items() if each.images or each.documents}
    return Fitted(
        messages=[sent.get(at, each) for at, each in enumerate(messages)],
        needed=left.pop(latest, None),
        spare=[left[at] for at in sorted(left, key=unanswered.__contains__)],
    )


def _from_people(messages: Sequence[Message]) -> tuple[int, set[int]]:
    """The place of a person's latest message, and of their earlier ones that got no reply."""
    latest, waits, unanswered = -1, False, set()
    for at, each in enumerate(messages):
        if each.role == "user" and each.origin in ("task", "person"):
            unanswered |= {latest} if waits else set()
            latest, waits = at, True
        elif each.role == "assistant":
            waits = False
    return latest, unanswered


async def _scaled(message: Holder, side: int, size: int, *, check: bool) -> list[Media | str]:
    cache: dict[str, Any] = message.wire
    key = f"scaled {side} {size} {check}"
    if key not in cache:
        cache[key] = await asyncio.get_running_loop().run_in_executor(
            _SCALER, lambda: [scale(image, side, size, check=check) for image in message.images]
        )
    scaled: list[Media | str] = cache[key]
    return scaled


def _leave_out_oldest(
    held: dict[int, Holder], shown: dict[int, list[Media | str]], most_images: int, room: int
) -> None:
    """Go through the media as the run added them, and clear half the room whenever a message overfills it.

    So what is left out changes only now and then, and the requests between extend one another.
    """
    kept: deque[tuple[int, int, int, bool]] = deque()
    size = images = 0
    for at, media in shown.items():
        for place, each in enumerate(media):
            if isinstance(each, str):
                continue
            if (encoded := len(each.data) * 4 // 3 + 1) > room:
                media[place] = _NO_ROOM
                continue
            kept.append((at, place, encoded, is_image := place < len(held[at].images)))
            size, images = size + encoded, images + is_image
        if size <= room and images <= most_images:
            continue
        while size * (share := 1 if kept and kept[0][0] == at else 2) > room or images * share > most_images:
            oldest, place, encoded, is_image = kept.popleft()
            shown[oldest][place] = _NO_ROOM
            size, images = size - encoded, images - is_image


def _showing(message: Holder, shown: list[Media | str]) -> Holder:
    """The message with this media in place of its own. It is kept, since its encodings are kept on it."""
    count, own = len(message.images), [*message.images, *message.documents]
    if shown == own:
        return message
    cache: dict[str, Any] = message.wire
    if "shown" not in cache or cache["shown"][0] != shown:
        names = [f"Image {n + 1}" for n in range(count)] + [f'"{file_name(each)}"' for each in own[count:]]
        notes = [f"[{names[at]} is left out: {why}.]" for at, why in enumerate(shown) if isinstance(why, str)]
        changed: dict[str, Any] = {
            "text": "\n".join([message.text, *notes]).lstrip("\n"),
            "images": tuple(each for each in shown[:count] if isinstance(each, Media)),
            "documents": tuple(each for each in shown[count:] if isinstance(each, Media)),
        }
        fields = {name: getattr(message, name) for name in type(message).model_fields}
        cache["shown"] = shown, type(message).model_construct(**fields | changed)
    copy: Holder = cache["shown"][1]
    return copy
