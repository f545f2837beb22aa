"""A tree of agents with one budget, which sleeps while slow jobs run. See README.md in this folder."""

import argparse
import asyncio
import contextlib
import os
import sys
from pathlib import Path

import outlast
from outlast import Agent, Budget, NotReady, RunEnded, Runs, ToolContext, tool


class Archive:
    """Stands in for a batch service: it queues a search of a folder, and calls back when that is done."""

    def __init__(self, folder: Path, queue_seconds: float) -> None:
        self.folder, self.queue_seconds = folder, queue_seconds
        self.jobs: dict[str, asyncio.Task[list[str]]] = {}
        self.callbacks: asyncio.Queue[str] = asyncio.Queue()

    def submit(self, phrase: str, *, key: str, notify: str) -> asyncio.Task[list[str]]:
        """The same key gives the same job."""
        if key not in self.jobs:
            self.jobs[key] = asyncio.create_task(self._search(phrase))
            self.jobs[key].add_done_callback(lambda _: self.callbacks.put_nowait(notify))
        return self.jobs[key]

    async def _search(self, phrase: str) -> list[str]:
        await asyncio.sleep(self.queue_seconds)
        return [
            f"{page.name}: {line}"
            for page in sorted(self.folder.glob("*.md"))
            for line in page.read_text("utf-8-sig", errors="replace").splitlines()
            if phrase.casefold() in line.casefold()
        ]


@tool(read_only=True)
async def search_archive(ctx: ToolContext, phrase: str) -> list[str]:
    """Find the lines of the archive that hold this exact phrase. It is slow, so choose phrases with care."""
    archive: Archive = ctx.deps
    job = archive.submit(phrase, key=ctx.idempotency_key, notify=ctx.run_id)
    if not job.done():
        # The callback ends this sleep. The timer is for a callback that gets lost.
        raise NotReady(retry_in=600, reason="The search is queued.")
    return job.result()


analyst = Agent(
    "analyst",
    model=os.environ["OUTLAST_MODEL"],
    description="Answers one narrow question from the archive.",
    instructions="Search the archive, and answer with the lines that support you.",
    tools=[search_archive],
    budget=Budget(turns=8),
)
lead = Agent(
    "lead",
    model=os.environ["OUTLAST_MODEL"],
    instructions="Split the question into parts, give them to analysts in one turn, and join their answers.",
    subagents=[analyst],
)


async def wake_on_callbacks(archive: Archive, runs: Runs) -> None:
    """With a real service, this is the handler of its webhook."""
    while True:
        run = await runs.get(await archive.callbacks.get())
        with contextlib.suppress(RunEnded):
            await run.wake(by="archive")


async def main(question: str, archive: Archive, tokens: int) -> int:
    async with outlast.local(lead, deps=archive) as runs, asyncio.TaskGroup() as tasks:
        waker = tasks.create_task(wake_on_callbacks(archive, runs))
        run = await runs.start(lead, question, budget=Budget(tokens=tokens, deadline="12h"))
        result = await run.result()
        waker.cancel()
    usage = result.outcome.usage
    print(result.text)
    print(f"{run.id}: {result.outcome.kind}, {usage.input_tokens + usage.output_tokens} tokens in the tree")
    return 0 if result.ok else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("--archive", type=Path, default=Path("docs"), help="a folder of Markdown files")
    parser.add_argument("--queue-seconds", type=float, default=20, help="how long each search waits")
    parser.add_argument("--tokens", type=int, default=300_000, help="the budget of the whole tree")
    given = parser.parse_args()
    if not given.archive.is_dir():
        parser.error(f"{given.archive} is not a folder. Name one with --archive.")
    sys.exit(asyncio.run(main(given.question, Archive(given.archive, given.queue_seconds), given.tokens)))
