"""An ended run with its sub-agents, apart from any store."""

import contextlib
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Literal, Self, TypeVar

from pydantic import JsonValue, ValidationError

from outlast.base.errors import InvalidInput, RunNotFound
from outlast.base.records import STORED, Record, explain
from outlast.base.text import canonical, clip
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Done, RunResult
from outlast.presentation import outcome_of
from outlast.store import Store, ToolCall
from outlast.store.records import trace_calls

E = TypeVar("E", bound=e.BaseEntry)


class RecordedCall(ToolCall):
    """A `ToolCall`, with what an evaluation needs to know of it.

    Attributes:
        judged: The ruling on it.
        asked: Whether it was put to a person. `decided` is their last word.
        message: How many messages the model had read, the task included. Those that came together are one.
    """

    judged: e.CallJudged
    asked: bool
    decided: e.Decided | None
    message: int

    @property
    def ran(self) -> bool:
        return self.started_at is not None

    @property
    def has_side_effect(self) -> bool:
        return not (self.judged.read_only or self.sub_run_id)

    @property
    def ran_with(self) -> JsonValue:
        """A person's edit, or else the model's arguments."""
        return self.arguments if self.edited_arguments is None else self.edited_arguments


def call_label(tool: str, arguments: JsonValue) -> str:
    return f"{tool} {clip(canonical(arguments), 300)}"


def _was_stopped(result: RunResult) -> bool:
    cause = result.stats.stop_cause
    return cause in ("cancelled", "deadline", "shared_budget") or outcome_of(result) == "terminated"


def why_no_baseline(result: RunResult, entries: Iterable[e.Entry] = ()) -> str | None:
    """Why a run with this last ending and these entries cannot be compared with a new one, if it cannot."""
    edges = pairwise(entry for entry in entries if isinstance(entry, e.Started | e.Ended))
    # A new run would not be stopped, and so would get further before the next message.
    interrupted = any(
        isinstance(end, e.Ended) and _was_stopped(end.result) and isinstance(start, e.Started) and start.task
        for end, start in edges
    )
    if interrupted or _was_stopped(result):
        return "It was stopped by a person, a deadline or a cap, so its record is not whole."
    if isinstance(result.outcome, Done) and result.outcome.seal_breach:
        return "It breached a seal, and only its workspace could show whether a new run does."
    return None


class Recording(Record):
    """All that a run was told, did and said. Scorers get one of the recorded run and one of the new."""

    format: Literal[1] = 1
    run_id: str
    entries: tuple[e.Entry, ...]
    subagents: tuple["Recording", ...] = ()

    def __repr__(self) -> str:
        return f"Recording({self.run_id!r})"

    @classmethod
    async def read(cls, run_id: str, store: Store | str | None = None) -> Self:
        """From a store, by default the usual one. The run must have ended."""
        if not isinstance(store, Store):
            with contextlib.closing(Store(store)) as opened:
                return await cls.read(run_id, opened)
        if not (found := await cls._read(run_id, store)).has_ended:
            raise InvalidInput(f'Run "{run_id}" has not ended, so its record is not whole.')
        return found

    @classmethod
    async def _read(cls, run_id: str, store: Store) -> Self:
        entries = [
            (await store.whole_result(run_id, entry.seq) or entry)
            if isinstance(entry, e.Returned) and entry.parcel
            else entry
            for entry in await store.entries(run_id)
        ]
        below = []
        for child in dict.fromkeys(entry.run_id for entry in entries if isinstance(entry, e.Spawned)):
            # It may never have begun, or have been pruned with the run that this one is a fork of.
            with contextlib.suppress(RunNotFound):
                below.append(await cls._read(child, store))
        return cls(run_id=run_id, entries=tuple(entries), subagents=tuple(below))

    @classmethod
    def load(cls, file: str | os.PathLike[str]) -> Self:
        """From a file that `save` wrote."""
        try:
            found = cls.model_validate_json(Path(file).read_bytes(), context=STORED)
        except OSError as error:
            raise InvalidInput(f"Cannot read {file}: {error.strerror}.") from None
        except ValidationError as error:
            raise InvalidInput(f"{file} is not a saved run: {explain(error)}") from None
        if not found.has_ended:
            raise InvalidInput(f"{file} does not hold a whole run. Save it again.")
        return found

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write JSON that holds the run's content, unencrypted. A new file is for its owner alone."""
        with open(file, "w", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as out:
            out.write(self.model_dump_json(indent=1) + "\n")

    def of_kind(self, kind: type[E]) -> list[E]:
        return [entry for entry in self.entries if isinstance(entry, kind)]

    def tree(self) -> Iterator["Recording"]:
        """This run, and all those below it."""
        yield self
        for child in self.subagents:
            yield from child.tree()

    @property
    def has_ended(self) -> bool:
        edges = [entry.kind for entry in self.entries if isinstance(entry, e.Started | e.Ended)]
        return edges[:1] + edges[-1:] == ["started", "ended"]

    @property
    def agent(self) -> str:
        return self.of_kind(e.Started)[0].agent

    @property
    def task(self) -> str:
        return self.of_kind(e.Started)[0].task

    @property
    def result(self) -> RunResult:
        """Its last ending. A typed answer is in it as JSON."""
        return self.of_kind(e.Ended)[-1].result

    @cached_property
    def calls(self) -> list[RecordedCall]:
        """Its calls and those of its sub-agents, in order."""
        found = list(self._calls())
        heard = [(call.judged.at, call.message) for call in found]
        for child in self.subagents:
            found += [call.replace(message=_last(heard, call.judged.at)) for call in child.calls]
        return sorted(found, key=lambda call: call.judged.at) if self.subagents else found

    def _calls(self) -> Iterator[RecordedCall]:
        judged, asked, decided = dict[int, tuple[e.CallJudged, int]](), set[int](), dict[int, e.Decided]()
        heard, unheard = 0, False
        for entry in self.entries:
            match entry:
                case e.Started() | e.Steered():
                    unheard |= isinstance(entry, e.Steered) or bool(entry.task)
                case e.ModelCalled():
                    heard, unheard = heard + unheard, False
                case e.CallJudged():
                    judged[entry.call] = entry, heard
                case e.Requested() if entry.request.kind != "recovery":
                    asked.add(entry.request.call)
                case e.Decided() if entry.call in asked and entry.decision not in _RECOVERIES:
                    decided[entry.call] = entry
        for call in trace_calls(self.entries):
            if call.call in judged:
                ruling, message = judged[call.call]
                yield RecordedCall(
                    **vars(call),
                    judged=ruling,
                    asked=call.call in asked,
                    decided=decided.get(call.call),
                    message=message,
                )


_RECOVERIES = ("retry", "completed", "abort")


def _last(heard: list[tuple[datetime, int]], at: datetime) -> int:
    return heard[max(bisect_right(heard, at, key=lambda each: each[0]) - 1, 0)][1] if heard else 1
