"""Where a test's runs happen: an embedded server, and a store and task queue of the test's own."""

import asyncio
import contextlib
import os
import secrets
import tempfile
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, TypedDict, Unpack
from unittest import mock

from temporalio.client import Client
from temporalio.worker import Worker

from outlast.agent import Agent
from outlast.base.errors import InvalidInput
from outlast.base.text import suggest
from outlast.client import OpenRequest
from outlast.core.policy.policy import Policy
from outlast.core.protocol.outcomes import Output
from outlast.core.protocol.signals import Ack
from outlast.core.protocol.steps import ROLLOVER_EVENTS
from outlast.core.spending.budget import Budget
from outlast.embedded import DevServer
from outlast.evaluation import Recording
from outlast.plugin import SHORTEST_HISTORY, OutlastPlugin
from outlast.store import Store
from outlast.toolkit.catalog import SEARCH_TOOL

from .crash_worker import THREADS, WorkerSpec, family
from .crashes import Crash
from .deciders import Decider
from .references import Reference
from .replaying import replay
from .session import Session, Trial
from .supervisor import Supervisor

_DRAIN = timedelta(milliseconds=100)


class _Serving(TypedDict, total=False):
    crash: Crash | Iterable[Crash] | None
    rollover: bool
    deps: Any


@contextlib.contextmanager
def scratch_server() -> Iterator[str]:
    """The address of a new embedded server, which is killed and deleted at the end of the block."""
    with tempfile.TemporaryDirectory(prefix="outlast-server-") as folder:
        server = DevServer(Path(folder))
        try:
            yield server.start().address
        finally:
            server.kill()


@dataclass(frozen=True, kw_only=True)
class Environment:
    """Get one from the `outlast_env` fixture, or from `Environment.open()`."""

    address: str
    home: Path
    task_queue: str

    @classmethod
    @contextlib.contextmanager
    def open(cls, address: str | None = None) -> Iterator["Environment"]:
        """A fresh store and queue, on a server of its own unless `address` names one.

        For the length of the block, Outlast's and Temporal's variables lead here and nowhere else,
        so that the code under test cannot reach real data either.
        """
        with contextlib.ExitStack() as stack:
            address = address or stack.enter_context(scratch_server())
            home = stack.enter_context(tempfile.TemporaryDirectory(prefix="outlast-test-"))
            ours = {"TEMPORAL_ADDRESS": address, "TEMPORAL_CONFIG_FILE": os.devnull, "OUTLAST_HOME": home}
            stack.enter_context(mock.patch.dict(os.environ))
            for name in list(os.environ):
                if name == "OUTLAST_STORE" or (name.startswith("TEMPORAL_") and name != "TEMPORAL_DEBUG"):
                    del os.environ[name]
            os.environ.update(ours)
            yield cls(address=address, home=Path(home), task_queue=f"test-{secrets.token_hex(8)}")

    @property
    def store_url(self) -> str:
        return f"sqlite:///{self.home / 'store.db'}"

    async def run(
        self,
        agent: Agent[Any, Output],
        task: str,
        *,
        decide: Decider | None = None,
        budget: Budget | None = None,
        policy: Policy | None = None,
        context: Any = None,
        **serving: Unpack[_Serving],
    ) -> Trial[Output]:
        """Run one task to its end. A request that `decide` leaves open fails the test at once."""

        async def decide_or_fail(request: OpenRequest) -> Ack:
            if ack := await decide(request) if decide else None:
                return ack
            raise AssertionError(
                f'Nothing decides the run\'s {request.kind} request for "{request.tool}" ({request.reason}). '
                "Pass a `decide=` that covers it and returns its Ack."
            )

        async with self.serve(agent, decide=decide_or_fail, **serving) as runs:
            return await runs.trial(
                await runs.start(agent, task, budget=budget, policy=policy, context=context)
            )

    async def replay(
        self,
        agent: Agent,
        saved: Recording | str | os.PathLike[str],
        *,
        hooks: bool = False,
        deps: Any = None,
        agents: Iterable[Agent] = (),
    ) -> Recording:
        """Replay a saved run with no model and no tool, and fail the test if the agent acts differently.

        It returns the new run. The keywords are those of `outlast.evaluate`.
        """
        return await replay(self.address, agent, saved, hooks=hooks, deps=deps, agents=list(agents))

    @contextlib.asynccontextmanager
    async def serve(
        self,
        *agents: Agent,
        decide: Decider | None = None,
        crash: Crash | Iterable[Crash] | None = None,
        rollover: bool = False,
        deps: Any = None,
        workflows: Sequence[type] = (),
        activities: Sequence[Callable[..., Any]] = (),
    ) -> AsyncIterator[Session]:
        """Serve the agents for the length of the block.

        Args:
            decide: Is given each request once.
            crash: Where to kill the worker. It then has its own process, and imports the agents, `deps`,
                `workflows` and `activities`. A step that it never comes to fails the test.
            rollover: Continue as new after every step.
            workflows, activities: Your own, to serve on the same worker.
        """
        events = SHORTEST_HISTORY if rollover else ROLLOVER_EVENTS
        client, supervisor = await Client.connect(self.address), None
        async with contextlib.AsyncExitStack() as stack:
            store = stack.enter_context(contextlib.closing(Store.of(self.store_url)))
            # Made in either case, since it checks the agents.
            plugin = OutlastPlugin(
                *agents, store=store, deps=deps, rollover_events=events, local_tools=not rollover
            )
            if crash is None:
                worker = Worker(
                    client,
                    task_queue=self.task_queue,
                    workflows=workflows,
                    activities=activities,
                    activity_executor=stack.enter_context(ThreadPoolExecutor(THREADS)),
                    plugins=[plugin],
                    graceful_shutdown_timeout=_DRAIN,
                )
                await stack.enter_async_context(worker)
            else:
                orders = WorkerSpec(
                    address=self.address,
                    store=self.store_url,
                    task_queue=self.task_queue,
                    rollover_events=events,
                    crashes=_checked(crash, agents),
                    agents=tuple(Reference.to(each, f'agent "{each.name}"') for each in agents),
                    workflows=tuple(Reference.to(each, repr(each)) for each in workflows),
                    activities=tuple(Reference.to(each, repr(each)) for each in activities),
                    deps=None if deps is None else Reference.to(deps, "deps"),
                    moments=self.home / f"moments-{secrets.token_hex(4)}",
                )
                orders.moments.touch()
                supervisor = Supervisor(orders, client, store)
            session = Session(client, store, self.task_queue, agents, supervisor)
            jobs = [lambda: session.attend(decide), *([supervisor.keep_up] if supervisor else [])]
            async with _beside(jobs):
                yield session
            if supervisor:
                supervisor.check_crashed()


@contextlib.asynccontextmanager
async def _beside(jobs: Iterable[Callable[[], Any]]) -> AsyncIterator[None]:
    """Run the jobs for the length of the block. One that fails ends the block with its own error."""
    failure = None
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job()) for job in jobs]
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as errors:
        failure = errors.exceptions[0]
    if failure:
        raise failure


def _checked(crash: Crash | Iterable[Crash], agents: Iterable[Agent]) -> tuple[Crash, ...]:
    crashes = tuple(crash) if isinstance(crash, Iterable) else (crash,)
    members = family(agents)
    names = {SEARCH_TOOL, *(name for agent in members for name in agent.toolbox)}
    more = any(agent.toolsets or "tools" in agent.functions for agent in members)
    for each in crashes:
        if not isinstance(each, Crash):
            raise InvalidInput(f'crash= takes steps such as after_tool("refund"), not {each!r}.')
        if each.tool and each.tool not in names and not more:
            raise InvalidInput(f"{each} names no tool of these agents. {suggest(each.tool, names)}")
    return crashes
