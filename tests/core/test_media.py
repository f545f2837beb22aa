import pytest

from outlast.core.errors import InvalidInput
from outlast.core.media import MAX_IMAGE, MAX_IMAGES, Image, Media, visible

PNG = b"\x89PNG\r\n\x1a\n\xff"


@pytest.mark.parametrize(
    ("data", "kind"),
    [(PNG, "png"), (b"\xff\xd8\xff", "jpeg"), (b"GIF89a", "gif"), (b"RIFF\n\0\0\0WEBP", "webp")],
)
def test_an_images_type_comes_from_its_bytes_and_it_survives_json(data, kind):
    image = Image(data=data, media_type="text/plain")
    assert image.media_type == f"image/{kind}"
    assert Image.model_validate_json(image.model_dump_json()) == image


@pytest.mark.parametrize("data", [b"", b"<svg/>", PNG + bytes(MAX_IMAGE)], ids=["empty", "svg", "large"])
def test_a_file_that_no_model_takes_is_media_but_not_an_image(tmp_path, data):
    (path := tmp_path / "a.png").write_bytes(data)
    with pytest.raises(InvalidInput, match="PNG, JPEG"):
        Image.from_file(path)
    media = Media.from_file(path)
    assert (media.data, visible((media,))) == (data, ())
    assert "kept with the run" in str(media)


def test_only_so_many_images_are_shown():
    assert len(visible((Image(data=PNG),) * (MAX_IMAGES + 1))) == MAX_IMAGES
