"""Replaying a recorded run with no model: the record gives the model's replies too."""

import os
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any, cast, get_args

from outlast.agent import Agent
from outlast.base.errors import InvalidInput
from outlast.core.context.messages import Prompt, Reply
from outlast.core.log import entries as e
from outlast.core.spending.usage import Prices
from outlast.evaluation import Recording
from outlast.evaluation.agents import Copies, family
from outlast.evaluation.comparing import compare
from outlast.evaluation.recording import why_no_baseline
from outlast.evaluation.stage import Stage
from outlast.evaluation.tools import Tools
from outlast.middleware import Middleware, ModelInvocation, Next
from outlast.models import ModelSettings
from outlast.models.protocol import ErrorKind, Model, ModelError, Stream

_Replies = defaultdict[e.Purpose, deque[e.Replied | e.ModelFailed]]
_NO_REPLY = "The model is called again, and the recorded run has no further reply."


@dataclass(frozen=True)
class _NoModel:
    """It has the window and prices of the agent's model, by which compaction and budgets go."""

    own: Model | None
    context_window: int | None
    name: str = "recorded:model"

    def prices(self, input_tokens: int) -> Prices | None:
        return self.own.prices(input_tokens) if self.own else Prices(input=0, output=0)

    async def complete(self, prompt: Prompt, stream: Stream) -> Reply:
        raise ModelError("bad_request", _NO_REPLY)


class _RecordedReplies(Middleware):
    """Each new run gets the replies of the recorded one with its agent and task."""

    def __init__(self, stage: Stage, recording: Recording) -> None:
        self._stage, self._root = stage, recording
        self._unclaimed = [run for run in recording.tree() if run is not recording and run.entries]
        self._replies: dict[str, _Replies] = {}

    async def call_model(self, call: ModelInvocation, proceed: Next[ModelInvocation, Reply]) -> Reply:
        if call.run_id not in self._replies:
            self._replies[call.run_id] = _replies_of(await self._counterpart(call.run_id))
        purpose = (await self._stage.claim(call.run_id)).purpose
        if not (waiting := self._replies[call.run_id][purpose]):
            return Reply(text="A summary.") if purpose == "summary" else await proceed(call)
        if isinstance(entry := waiting.popleft(), e.Replied):
            return Reply(**{name: getattr(entry, name) for name in Reply.model_fields})
        kind = cast(ErrorKind, entry.error.kind) if entry.error.kind in get_args(ErrorKind) else "bad_request"
        raise ModelError(kind, entry.error.message, transient=False, window=entry.window)

    async def _counterpart(self, run_id: str) -> Recording | None:
        if run_id in self._stage.playbacks:
            return self._root
        [started] = await self._stage.runs.store.entries(run_id, limit=1)
        for at, run in enumerate(self._unclaimed):
            if isinstance(started, e.Started) and (run.agent, run.task) == (started.agent, started.task):
                return self._unclaimed.pop(at)
        return None


def _replies_of(run: Recording | None) -> _Replies:
    """Its replies, with the failures that changed its course: overflows, and any that ended it."""
    found, failure = _Replies(deque), None
    for entry in run.entries if run else ():
        if isinstance(entry, e.Replied | e.ModelFailed):
            counts = isinstance(entry, e.Replied) or entry.error.kind in e.OVERFLOWS
            found[entry.purpose] += [entry] * counts
            failure = None if counts else entry
        elif failure and isinstance(entry, e.Ended) and entry.summary.outcome == "failed":
            found[failure.purpose].append(failure)
            failure = None
    return found


async def replay(
    address: str,
    agent: Agent,
    saved: Recording | str | os.PathLike[str],
    *,
    hooks: bool,
    deps: Any,
    agents: list[Agent],
) -> Recording:
    recording = saved if isinstance(saved, Recording) else Recording.load(saved)
    if why := why_no_baseline(recording.result, recording.entries):
        raise InvalidInput(f'Run "{recording.run_id}" cannot be replayed. {why}')
    window = next((each.window for each in recording.of_kind(e.ModelCalled)), None)

    def without_model(each: Agent) -> dict[str, Any]:
        own = each.models[0] if each.models else None
        settings = ModelSettings(max_output_tokens=each.model_settings.max_output_tokens)
        return {"model": _NoModel(own, own.context_window if own else window), "settings": settings}

    stage = Stage()
    copies = Copies(family(agent, agents), Tools(stage.playbacks, ()), hooks, without_model)
    async with stage.serving(copies.all(), deps, _RecordedReplies(stage, recording), address=address):
        playback, new = await stage.play(agent.name, recording)
    if findings := compare(playback, new, {}).findings():
        heading = f'Agent "{agent.name}" no longer acts as it did in run "{recording.run_id}":'
        raise AssertionError("\n- ".join([heading, *findings]))
    return new
