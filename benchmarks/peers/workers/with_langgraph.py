"""LangGraph with SQLite checkpoints. It has no worker of its own, so each connection brings it one run."""

import asyncio
import os
from contextlib import closing

from langchain.agents import create_agent
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from reading import INSTRUCTIONS, MODEL, NO_LIMIT, page


async def serve() -> None:
    async with AsyncSqliteSaver.from_conn_string(os.environ["BENCH_STORE"]) as saver:
        agent = create_agent(f"openai:{MODEL}", [page], system_prompt=INSTRUCTIONS, checkpointer=saver)

        async def run(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with closing(writer):
                thread, task = (await reader.readline()).decode().strip().split(" ", 1)
                state = await agent.ainvoke(
                    {"messages": [{"role": "user", "content": task}]},
                    {"configurable": {"thread_id": thread}, "recursion_limit": NO_LIMIT},
                )
                writer.write(state["messages"][-1].text.encode())

        server = await asyncio.start_server(run, "127.0.0.1", 0)
        print(f"Serving on port {server.sockets[0].getsockname()[1]}")
        await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve())
