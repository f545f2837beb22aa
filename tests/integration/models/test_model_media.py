"""Images and PDFs, fitted to what a provider takes."""

import random
import struct
import sys
from dataclasses import replace
from io import BytesIO

import pytest
from PIL import Image as Pillow

from integration.models.loopback import HELLO, PICTURE
from outlast.models import AssistantMessage, Call, Media, ModelError, ResultMessage, UserMessage, attachments
from outlast.models.hosted import LEARNED
from support import Request

PDF = Media(data=b"%PDF-1.7 report", media_type="application/pdf", name="report.pdf")
URL = f"data:application/pdf;base64,{PDF.base64}"


def picture(width, height, *, noise=False, mode="RGB", kind="PNG"):
    image = Pillow.new(mode, (width, height), 1)
    if noise:
        image.frombytes(random.Random(0).randbytes(width * height * len(mode)))
    image.save(written := BytesIO(), kind, compress_level=1)
    return Media(data=written.getvalue())


def results(*media, field="images"):
    messages = list(HELLO.messages)
    for n, each in enumerate(media):
        messages.append(AssistantMessage(calls=(Call(id=f"c{n}", name="f", arguments="{}"),)))
        messages.append(ResultMessage(call_id=f"c{n}", text=f"Result {n}.", **{field: (each,)}))
    return replace(HELLO, messages=messages)


def read(sent):
    return Request(sent.target, sent.headers, sent.raw)


def sizes(sent):
    return [Pillow.open(BytesIO(data)).size for data in read(sent).images]


@pytest.mark.parametrize(("mode", "kind"), [("RGB", "JPEG"), ("P", "GIF"), ("RGBA", "WEBP"), ("I;16", "PNG")])
async def test_a_tall_image_is_scaled_once_and_a_small_one_is_untouched(send, wire, monkeypatch, mode, kind):
    small = picture(8, 8)
    prompt = results(picture(120, 12_000, mode=mode, kind=kind), small)
    first = await send(wire, prompt)
    assert sizes(first)[0] == ((80, 8000) if wire == "anthropic" else (54, 5400))
    assert read(first).images[1] == small.data
    monkeypatch.setattr(attachments, "scale", None)
    assert (await send(wire, prompt)).raw == first.raw


async def test_an_image_of_too_many_bytes_is_compressed(send):
    sent = await send("anthropic", results(picture(1100, 1100, noise=True, mode="RGBA")))
    assert (sizes(sent), len(read(sent).images[0]) <= 3_750_000) == ([(1100, 1100)], True)


@pytest.mark.parametrize(("count", "side"), [(20, 2500), (21, 2000)])
async def test_claude_gets_smaller_images_when_there_are_many(send, count, side):
    sent = await send("openrouter", results(*[picture(2500, 5)] * count), name="anthropic/claude-opus-5.5")
    assert [width for width, _ in sizes(sent)] == [side] * count


async def test_the_oldest_images_give_way_in_batches_so_that_requests_still_extend(send):
    whole = results(*(picture(n, 1) for n in range(1, 12)))
    sent = [await send("mistral", replace(whole, messages=whole.messages[: 1 + 2 * n])) for n in (8, 9, 11)]
    assert [[width for width, _ in sizes(each)] for each in sent] == [
        [*range(1, 9)],
        [6, 7, 8, 9],
        [*range(6, 12)],
    ]
    assert sent[2].raw.startswith(sent[1].raw[:-2])
    assert (
        read(sent[1]).tool_results[0] == "Result 0.\n[Image 1 is left out: the request has no room for it.]"
    )


async def test_a_request_stays_under_the_providers_bytes(send):
    big = PDF.model_copy(update={"data": bytes(13 * 2**20)})
    sent = await send("anthropic", results(big, big, field="documents"))
    assert 13 * 2**20 < len(sent.raw) < 32_000_000
    assert ["left out" in str(each) for each in sent.body["messages"][2::2]] == [True, False]


async def test_a_413_costs_the_oldest_media_and_the_size_is_remembered(server, send, wire):
    server.refuse = lambda request: len(request.raw) > 100_000 and (413, "Too large")
    prompt = results(*[picture(80, 80, noise=True)] * 7, newest := picture(9, 9))
    images = read(await send(wire, prompt)).images
    asked = len(server.requests)
    await send(wire, prompt)
    assert (len(images) < 8, images[-1], len(server.requests)) == (True, newest.data, asked + 1)


async def test_a_413_with_nothing_left_to_drop_is_too_large_and_has_no_window(server, send, wire):
    server.refuse = lambda request: (413, "Too large")
    with pytest.raises(ModelError) as caught:
        await send(wire, results(picture(80, 80, noise=True)))
    assert (caught.value.kind, caught.value.transient, caught.value.window) == ("too_large", False, None)
    assert read(server.requests[-1]).images == []


@pytest.mark.parametrize(
    ("data", "note"),
    [
        (picture(50, 50, noise=True).data[:900], "damaged"),
        (
            picture(1, 1).data[:16] + struct.pack(">II", 60_000, 60_000) + picture(1, 1).data[24:],
            "60,000 pixels",
        ),
        (PICTURE.data, "damaged"),
    ],
    ids=["cut", "bomb", "no header"],
)
async def test_a_bad_image_becomes_a_note(server, send, data, note):
    server.refuse = lambda request: read(request).images and (400, "Could not process image")
    prompt = replace(HELLO, messages=[UserMessage(text="See.", images=(Media(data=data),))])
    assert note in read(await send("anthropic", prompt)).last_text


async def test_without_pillow_a_note_names_the_extra(send, monkeypatch):
    prompt = results(picture(10, 12_000), small := picture(8, 8))
    monkeypatch.setitem(sys.modules, "PIL", None)
    sent = read(await send("anthropic", prompt))
    assert ("outlast[images]" in sent.tool_results[0], sent.images) == (True, [small.data])


async def test_a_model_without_vision_is_told_of_a_results_images(server, send):
    server.refuse = lambda request: read(request).images and (400, "unknown variant `image_url`")
    sent = read(await send("deepseek", results(picture(1, 1), picture(2, 2), picture(3, 3))))
    assert ["left out" in each for each in sent.tool_results] == [True] * 3


ATTACHED = replace(HELLO, messages=[UserMessage(text="Read.", documents=(PDF,))])
FILE = {"filename": "report.pdf", "file_data": URL}
SOURCE = {"type": "base64", "media_type": "application/pdf", "data": PDF.base64}


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("anthropic", {"type": "document", "source": SOURCE, "title": "report.pdf"}),
        ("openai", {"type": "input_file", **FILE}),
        ("openai-chat", {"type": "file", "file": FILE}),
        ("mistral", {"type": "document_url", "document_url": URL}),
        ("gemini", {"type": "image_url", "image_url": {"url": URL}}),
    ],
)
async def test_a_pdf_goes_in_each_vendors_form(send, name, part):
    assert part in read(await send(name, ATTACHED)).messages[-1]["content"]
    content = read(await send(name, results(PDF, field="documents"))).messages[-1]["content"]
    assert part in content[0].get("content", content)


@pytest.mark.parametrize(("name", "status"), [("groq", 400), ("openai-chat", 400), ("openai-chat", 500)])
async def test_a_pdf_that_cannot_be_read_is_an_error_from_a_person_and_a_note_from_a_tool(
    server, send, name, status
):
    server.refuse = lambda request: URL.encode() in request.raw and (status, "unsupported content[].type")
    with pytest.raises(ModelError, match=rf'{name}:m .*"report.pdf". Attach its text') as caught:
        await send(name, ATTACHED)
    assert not caught.value.transient
    sent = read(await send(name, results(PDF, field="documents")))
    assert '"report.pdf" is left out: this model cannot read it' in sent.tool_results[0]


async def test_one_refused_pdf_does_not_keep_others_out(server, send):
    bad = Media(data=b"%PDF-locked", media_type="application/pdf")
    server.refuse = lambda request: bad.base64.encode() in request.raw and (400, "The PDF is not valid.")
    assert PDF.base64.encode() in (await send("anthropic", results(PDF, bad, field="documents"))).raw
    assert PDF.base64.encode() in (await send("anthropic", ATTACHED)).raw


@pytest.mark.parametrize(
    ("field", "good", "bad"),
    [
        ("documents", PDF, Media(data=b"%PDF-locked", name="locked.pdf")),
        ("images", picture(8, 8), picture(9, 9)),
    ],
    ids=["pdf", "image"],
)
async def test_a_refused_file_fails_its_own_message_and_no_later_one(server, send, field, good, bad):
    why = "The PDF is not valid." if bad.is_pdf else "Could not process image"
    server.refuse = lambda request: bad.base64.encode() in request.raw and (400, why)
    fine, broken = (UserMessage(text="Read.", **{field: (each,)}) for each in (good, bad))
    read_it = [fine, AssistantMessage(text="Read it.")]
    with pytest.raises(ModelError, match='"locked.pdf"' if bad.is_pdf else why):
        await send("anthropic", replace(HELLO, messages=[*read_it, broken]))

    for later in ([fine], [*read_it, UserMessage(text="Thanks.")]):
        raw = (await send("anthropic", replace(HELLO, messages=[broken, *later]))).raw
        assert (good.base64.encode() in raw, raw.count(b"is left out")) == (True, 1)
        LEARNED.clear()
