"""Prints the client's CPU time for one model call. The performance page has the command."""

import asyncio
import multiprocessing
import time
from collections import deque

from integration.models.loopback import WIRES, Heard, Loopback, saying
from outlast.core.context.messages import AssistantMessage, Call, Prompt, ResultMessage, UserMessage
from outlast.models import ModelSettings, connections, resolve

CALLS = 100


def serve(wire, deltas, addresses):
    async def run():
        async with Loopback() as server:
            server.requests = deque(maxlen=1)
            server.answer(saying(wire, *["word "] * deltas))
            addresses.put(server.url)
            await asyncio.Event().wait()

    asyncio.run(run())


async def measure(wire, address, turns):
    messages = [UserMessage(text="Go")]
    for turn in range(turns):
        call = Call(id=f"c{turn}", name="read", arguments="{}")
        messages += [AssistantMessage(calls=(call,)), ResultMessage(call_id=call.id, text="x" * 4096)]
    model = resolve(f"{wire}:m", ModelSettings(base_url=address))
    prompt = Prompt(instructions="Work.", messages=messages)
    async with connections():
        await model.complete(prompt, Heard())
        start = time.process_time()
        for _ in range(CALLS):
            await model.complete(prompt, Heard())
        return (time.process_time() - start) / CALLS * 1000


if __name__ == "__main__":
    for wire in WIRES:
        for turns, deltas in ((1, 10), (1000, 10), (1, 1000)):
            addresses = multiprocessing.Queue()
            server = multiprocessing.Process(target=serve, args=(wire, deltas, addresses), daemon=True)
            server.start()
            cost = asyncio.run(measure(wire, addresses.get(), turns))
            server.terminate()
            print(f"{wire}, {turns} turns, {deltas} deltas: {cost:.2f} ms")
