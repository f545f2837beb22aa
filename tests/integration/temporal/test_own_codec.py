"""`OUTLAST_PAYLOAD_CODEC` gives the user's codec to every client that Outlast makes."""

import asyncio

import pytest

import outlast
from outlast import Agent, InvalidInput, OutlastError, tool
from outlast.embedded import running_client
from outlast.testing import ScriptedModel, call
from support import next_request
from support import outlast as command

CODECS = """
from temporalio.api.common.v1 import Payload
from temporalio.converter import PayloadCodec

class Reversing(PayloadCodec):
    async def encode(self, payloads):
        metadata = {"encoding": b"reversed"}
        return [Payload(metadata=metadata, data=p.SerializeToString()[::-1]) for p in payloads]

    async def decode(self, payloads):
        return [Payload.FromString(p.data[::-1]) for p in payloads]

class Wrong(Reversing):
    async def decode(self, payloads):
        raise ValueError("bad key")
"""


@tool
async def refund() -> str:
    return "Refunded."


@pytest.fixture(autouse=True)
def codecs(tmp_path, monkeypatch, temporal_server):
    (tmp_path / "own_codecs.py").write_text(CODECS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("TEMPORAL_ADDRESS", temporal_server.address)
    monkeypatch.setenv("OUTLAST_PAYLOAD_CODEC", "own_codecs:Reversing")


async def test_workers_and_the_command_line_use_the_codec(client, monkeypatch):
    agent = Agent("clerk", model=ScriptedModel(call("refund"), "Done."), tools=[refund])
    async with outlast.local(agent) as runs:
        run = await runs.start(agent, "SECRET")
        request = await next_request(run)
        done = await asyncio.to_thread(command, "approve", request.request_id)
        assert done.returncode == 0, done.stderr
        assert (await (await running_client()).get_workflow_handle(run.id).result())["outcome"][
            "text"
        ] == "Done."
    history = await client.get_workflow_handle(run.id).fetch_history()
    assert b"SECRET" not in b"".join(event.SerializeToString() for event in history.events)

    for name, cause in (("", 'encoding "reversed"'), ("own_codecs:Wrong", "bad key")):
        monkeypatch.setenv("OUTLAST_PAYLOAD_CODEC", name)
        with pytest.raises(OutlastError, match=f"{cause}.*OUTLAST_PAYLOAD_CODEC"):
            await (await running_client()).get_workflow_handle(run.id).result()


@pytest.mark.parametrize("name", ["no_such_module:Codec", "own_codecs:Missing", "own_codecs", "a b"])
async def test_a_setting_that_names_no_codec_is_an_error(name, monkeypatch):
    monkeypatch.setenv("OUTLAST_PAYLOAD_CODEC", name)
    with pytest.raises(InvalidInput, match="OUTLAST_PAYLOAD_CODEC"):
        await running_client()
