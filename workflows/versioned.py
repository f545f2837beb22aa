"""The workflows with a behaviour of their own, for a worker that uses Temporal's Worker Versioning.

Temporal refuses such a workflow from any other worker, so these are subclasses under the same names.
"""

from typing import Any

from temporalio import workflow
from temporalio.common import VersioningBehavior

from outlast.core.protocol.notifications import NOTIFY_WORKFLOW
from outlast.core.protocol.steps import WATCH_WORKFLOW, WORKFLOW

from .agent_run import UNREADABLE, AgentRun
from .notify import Notify
from .watch import Watch

_PINNED, _AUTO = VersioningBehavior.PINNED, VersioningBehavior.AUTO_UPGRADE


@workflow.defn(
    name=WORKFLOW, sandboxed=False, failure_exception_types=UNREADABLE, versioning_behavior=_PINNED
)
class PinnedRun(AgentRun):
    @workflow.run
    async def run(self, *inputs: Any) -> dict[str, Any]:
        return await super().run(*inputs)


@workflow.defn(name=WORKFLOW, sandboxed=False, failure_exception_types=UNREADABLE, versioning_behavior=_AUTO)
class UpgradingRun(AgentRun):
    @workflow.run
    async def run(self, *inputs: Any) -> dict[str, Any]:
        return await super().run(*inputs)


@workflow.defn(name=NOTIFY_WORKFLOW, sandboxed=False, versioning_behavior=_AUTO)
class UpgradingNotify(Notify):
    """It may retry for days after its run has ended, and must not keep an old build from retiring."""

    @workflow.run
    async def run(self, given: Any) -> None:
        await super().run(given)


@workflow.defn(name=WATCH_WORKFLOW, sandboxed=False, versioning_behavior=_AUTO)
class UpgradingWatch(Watch):
    """It must act for a run that is terminated because its build is gone."""

    @workflow.run
    async def run(self, watched: Any) -> None:
        await super().run(watched)


def versioned(behavior: VersioningBehavior) -> dict[type, type]:
    """What takes the place of each workflow, when runs have this behaviour."""
    run = PinnedRun if behavior == _PINNED else UpgradingRun
    return {AgentRun: run, Notify: UpgradingNotify, Watch: UpgradingWatch}
