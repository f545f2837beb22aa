"""Standing in for the people of a recorded run: their messages and their decisions, in order."""

import asyncio
import secrets
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from outlast.client import OpenRequest, Run, Runs
from outlast.core.log import entries as e
from outlast.core.policy.policy import Policy
from outlast.core.policy.rules import Rule
from outlast.core.protocol.requests import CHOICES, Choice

from .messages import Said
from .playback import NOT_ON_RECORD, Playback
from .recording import RecordedCall
from .report import Divergence

LABEL = "evaluation"

_POLL_SECONDS = 0.02
_AT_ONCE, _NEVER = datetime.min.replace(tzinfo=UTC), datetime.max.replace(tzinfo=UTC)
_NO_ANSWER = "Nobody answered the request in time."


@dataclass(frozen=True, slots=True)
class _Decision:
    """`at` is when it was made in the recorded run."""

    choice: Choice
    details: dict[str, Any]
    at: datetime = _AT_ONCE


class People:
    """Takes one new run from its task to its last ending."""

    def __init__(self, runs: Runs, agent: str, run_id: str, playback: Playback) -> None:
        self._runs, self._agent, self._id, self._playback = runs, agent, run_id, playback
        self._messages = playback.messages
        self._decisions: dict[tuple[str, int], _Decision] = {}
        self._turns_before = 0

    async def converse(self) -> None:
        run = await self._start(self._messages.popleft())
        while True:
            reply = await run.reply()
            run = await self._runs.get(self._id)
            if reply.requests:
                run = await self._attend(reply.requests) or run
            elif reply.result is None:
                await asyncio.sleep(_POLL_SECONDS)
            elif not (reopened := await self._go_on(run)):
                return
            else:
                run = reopened

    async def during(self, claim: e.ModelCalled) -> None:
        """Give the messages that came while the recorded run was at work."""
        while self._messages and isinstance(due := self._messages[0].when, int):
            if claim.purpose != "turn" or due > claim.turn - self._turns_before:
                return
            await self._interrupt(self._messages.popleft())

    async def _start(self, said: Said) -> Run:
        recording = self._playback.recording
        # With no workspace there are no seals, so rules take their place.
        sealed = [
            Rule(act="write", pattern=seal) for each in recording.of_kind(e.Prepared) for seal in each.seals
        ]
        policy = said.policy or Policy()
        said = replace(said, policy=policy.replace(deny=(*policy.deny, *sealed)) if sealed else said.policy)
        options = {**_options(said), "history": recording.of_kind(e.Started)[0].history}
        begin = self._runs.send if said.sent else self._runs.start
        return await begin(self._agent, said.text, id=self._id, labels={LABEL: LABEL}, **options)

    async def _go_on(self, run: Run) -> Run | None:
        """The run, resumed with the next message if there is one."""
        result = await run.result()
        self._turns_before = result.outcome.turns
        while self._messages and result.stats.stop_cause != "shared_budget":
            if (said := self._messages.popleft()).text:
                return await self._send(said)
            if said.after_done or result.outcome.kind != "done":
                return await self._runs.resume(self._id, budget=said.budget, policy=said.policy)
        return None

    async def _send(self, said: Said) -> Run:
        return await self._runs.send(self._agent, said.text, id=self._id, **_options(said))

    async def _interrupt(self, said: Said) -> Run | None:
        """Give a live run a message, and wait until it has that on record."""
        store, run = self._runs.store, None
        seq = (await store.info(self._id)).seq
        if said.sent or said.attachments:
            run = await self._send(said)
        else:
            await (await self._runs.get(self._id)).steer(said.text)
        while not await store.entries(self._id, after=seq, kinds=("steer", "ignored_signal", "ended")):  # noqa: ASYNC110
            await asyncio.sleep(_POLL_SECONDS)
        return run

    async def _attend(self, requests: list[OpenRequest]) -> Run | None:
        """Do what came first in the record: the next message, or a decision."""
        said = self._messages[0] if self._messages and self._messages[0].when == "waits" else None
        if said and said.answers and any(request.kind == "question" for request in requests):
            return await self._interrupt(self._messages.popleft())
        # Equal calls take their recorded decisions in the order in which they are looked up.
        requests = sorted(requests, key=lambda request: (request.opened_at, request.call))
        request = min(requests, key=lambda request: self._decision(request).at)
        if said and not said.answers and said.at <= self._decision(request).at:
            return await self._interrupt(self._messages.popleft())
        await self._decide(request, self._decision(request))
        return None

    async def _decide(self, request: OpenRequest, decision: _Decision) -> None:
        details = dict(decision.details)
        if request.required:
            # The record says that the call was approved. Today's rules say by whom it must be.
            roles = [need.role for need in request.required if need.role]
            details |= {"by": f"{LABEL} {secrets.token_hex(4)}", "roles": roles, "remember": None}
        ack = await request.decide(decision.choice, **details)
        if not (ack.accepted or ack.queued):
            self._playback.not_judged[f'The decision on "{request.tool}" no longer fits: {ack.reason}'] = None
            self._decisions[request.run_id, request.call] = _refusal(request, ack.reason or "")

    def _decision(self, request: OpenRequest) -> _Decision:
        if request.kind == "recovery":
            return _Decision("abort", {})
        if (key := (request.run_id, request.call)) not in self._decisions:
            self._decisions[key] = self._look_up(request)
        return self._decisions[key]

    def _look_up(self, request: OpenRequest) -> _Decision:
        playback, tool, arguments = self._playback, request.tool or "", request.arguments
        if found := playback.take("decision", tool, arguments, (request.run_id, request.call)):
            return _as_recorded(request, found)
        if request.kind == "plan":
            playback.not_judged["A plan that is not on record was approved unread."] = None
            return _Decision("approve", {})
        if request.kind == "approval" and playback.same("result", tool, arguments):
            return _Decision("approve", {})
        playback.divergences.append(Divergence(tool=tool, arguments=arguments))
        return _refusal(request, NOT_ON_RECORD)


def _as_recorded(request: OpenRequest, call: RecordedCall) -> _Decision:
    decided = call.decided
    for choice in CHOICES[request.kind]:
        if decided and decided.decision == choice:
            details = {"by": decided.by, "reason": decided.reason, "text": decided.text}
            edit = {"arguments": call.edited_arguments, "remember": decided.remember}
            return _Decision(choice, {**details, **(edit if choice == "approve" else {})}, decided.at)
    expired = decided.at if decided and decided.decision == "expired" else _NEVER
    return replace(_refusal(request, _NO_ANSWER), at=expired)


def _refusal(request: OpenRequest, why: str) -> _Decision:
    return (
        _Decision("answer", {"text": why})
        if request.kind == "question"
        else _Decision("deny", {"reason": why})
    )


def _options(said: Said) -> dict[str, Any]:
    return {name: getattr(said, name) for name in ("attachments", "context", "policy", "budget")}
