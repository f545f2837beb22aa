"""Scaling one image to a provider's limits. This blocks: call it in a thread."""

from io import BytesIO

from outlast.base.errors import InvalidInput
from outlast.base.extras import require
from outlast.base.media import Media

_MOST_PIXELS = 80_000_000
"""Decoding takes four bytes a pixel, however small the file is."""

_DAMAGED = "the file is damaged"


def scale(image: Media, side: int, size: int, *, check: bool) -> Media | str:
    """The image in at most `side` pixels a side and `size` bytes, or why it cannot be shown.

    An image with a header that cannot be read here is for the server to judge, unless `check` is set.
    """
    import imagesize

    width, height = imagesize.get(BytesIO(image.data))
    if min(width, height) <= 0:
        return _DAMAGED if check or len(image.data) > size else image
    if width * height > _MOST_PIXELS:
        return f"{width:,} by {height:,} pixels is too large to scale down"
    fits = max(width, height) <= side and len(image.data) <= size
    try:
        require("images", "Where the worker runs, scaling it down")
        return _decoded(image, side, size, fits=fits)
    except InvalidInput as missing:
        return image if fits else f"it is too large for this model. {str(missing).removesuffix('.')}"
    except Exception:  # Pillow's decoders raise errors of many types.
        return _DAMAGED


def _decoded(image: Media, side: int, size: int, *, fits: bool) -> Media | str:
    from PIL import Image, ImageOps

    opened = Image.open(BytesIO(image.data), formats=("PNG", "JPEG", "GIF", "WEBP"))
    if opened.width * opened.height > _MOST_PIXELS:
        return _DAMAGED  # Its headers disagree.
    opened.load()
    if fits:
        return image
    ImageOps.exif_transpose(opened, in_place=True)
    # A palette cannot be resampled smoothly, and 16 bits of grey would be clipped to white.
    picture = opened.point(lambda grey: grey / 256) if opened.mode == "I;16" else opened
    picture = picture.convert("RGBA" if opened.has_transparency_data else "RGB")
    kind = "JPEG" if image.media_type == "image/jpeg" else "PNG"
    while side:
        picture.thumbnail((side, side))
        picture.save(written := BytesIO(), kind, quality=85)
        if written.tell() <= size:
            return Media(data=written.getvalue())
        if kind == "JPEG":
            side = max(picture.size) * 7 // 10
        elif picture.mode == "RGBA":
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture).convert("RGB")
        kind = "JPEG"
    return "it is too large for this model"
