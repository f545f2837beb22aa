import pytest

from outlast.base.errors import InvalidInput
from outlast.base.media import MAX_SHOWN, Image, Media, positions_shown
from outlast.core.protocol.inputs import RunInput

PNG = b"\x89PNG\r\n\x1a\n\xff"


@pytest.mark.parametrize(
    ("data", "kind"),
    [(PNG, "png"), (b"\xff\xd8\xff", "jpeg"), (b"GIF89a", "gif"), (b"RIFF\n\0\0\0WEBP", "webp")],
)
def test_an_images_type_comes_from_its_bytes_and_it_survives_json(data, kind):
    image = Image(data=data, media_type="text/plain")
    assert image.media_type == f"image/{kind}"
    assert Image.model_validate_json(image.model_dump_json()) == image


@pytest.mark.parametrize("data", [b"PK\x03\x04\0", "é".encode("latin-1")], ids=["zip", "latin-1"])
def test_a_file_that_no_model_takes_is_media_but_not_an_image_or_an_attachment(tmp_path, data):
    (path := tmp_path / "a.png").write_bytes(data)
    with pytest.raises(InvalidInput, match="PNG, JPEG"):
        Image.from_file(path)
    media = Media.from_file(path)
    assert (media.data, positions_shown((media,))) == (data, ())
    assert "kept with the run" in str(media)
    with pytest.raises(InvalidInput, match=r"a\.png is not .* a PDF, or text in UTF-8"):
        RunInput.parse({"agent": "a", "task": "Read.", "attachments": [media]}, "The input")


@pytest.mark.parametrize("kind", ["application/vnd.ms-excel", "application/octet-stream", "video/mp2t"])
def test_text_that_a_browser_has_mistyped_is_attached_as_text(kind):
    def attached(kind):
        given = {"agent": "a", "task": "Read.", "attachments": [Media(data=b"a,b", media_type=kind)]}
        return RunInput.parse(given, "The input").attachments[0]

    assert attached(kind).text == "a,b"
    with pytest.raises(InvalidInput, match="a PDF, or text in UTF-8"):
        attached("application/pdf")


@pytest.mark.parametrize(
    "data", [b"a,\xc3\xa9\n1,2", b"\xef\xbb\xbfa,\xc3\xa9\r\n1,2"], ids=["clean", "windows"]
)
def test_a_text_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (path := tmp_path / "rows.csv").write_bytes(data)
    assert Media.from_file(path).in_words() == '<file name="rows.csv">\na,é\n1,2\n</file>'


def test_only_so_many_images_are_shown():
    assert positions_shown((Image(data=PNG),) * (MAX_SHOWN + 1)) == tuple(range(MAX_SHOWN))
