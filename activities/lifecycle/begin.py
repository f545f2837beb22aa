"""Opening a segment: of a new run, a resumed one, a fork or a sub-agent."""

import contextlib
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from pydantic import JsonValue
from temporalio import activity

from outlast.activities.model.billing import no_price
from outlast.activities.runtime.agents import Agents, UnknownAgent
from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.hooks import RunHooks
from outlast.activities.runtime.replays import check_start
from outlast.activities.runtime.screening import Screen, emptied, sealed
from outlast.base.errors import InvalidInput, RunExists, RunNotFound
from outlast.base.text import clip, describe
from outlast.core.log import entries as e
from outlast.core.log.ending import abandoned
from outlast.core.log.state import RunState
from outlast.core.protocol.continuing import RunFacts, why_not
from outlast.core.protocol.inputs import RunInput, check_labels, check_run_id
from outlast.core.protocol.lineage import Bounds
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.steps import Begin, BeginResult, PendingCall, mark_of
from outlast.core.spending.budget import Budget
from outlast.store.endings import end_abandoned
from outlast.store.forks import Fork, copy_fork
from outlast.store.journal import Transaction
from outlast.store.payloads import OtherStore, Unpacked
from outlast.toolkit.context import ToolContext

from .folders import result_for
from .homeostat import measure_conditions
from .open_calls import tell_model
from .subagents import ChildInput, child_input
from .workspace import needs_preparing, open_workspace

_Source = tuple[Fork, Bounds, e.Prepared | None, dict[str, datetime]]
_GO_ON = "The run has been resumed, and you can call tools again. Carry on from where it stopped."


async def begin(attempt: Attempt, step: Begin) -> BeginResult:
    worker, given = attempt.worker, None
    await worker.announce()
    try:
        child = await child_input(attempt, step.parent, step.call) if step.parent else None
        given, sent = (child.given, Unpacked(None)) if child else await _read(attempt, step)
        if given.store not in (None, store_id := await worker.store.id()):
            raise OtherStore
        given, source = await _source(attempt, given)
        given, blocked = (given, sent.blocked) if sent.screened else await _screened(attempt, step, given)
        queue = activity.info().task_queue
        begun = await _Opening(attempt, step, given, blocked, child, source, mark_of(store_id), queue).take()
    except OtherStore:
        message = f"The caller's store is not the worker's {worker.store}. Give both one OUTLAST_STORE."
        begun = BeginResult(error=Error(kind="wrong_store", message=message))
    except UnknownAgent as error:
        begun = BeginResult(error=Error(kind="unknown_agent", message=error.message))
    except InvalidInput as error:
        begun = BeginResult(error=Error(kind="invalid_input", message=str(error)))
    except RunExists as error:
        begun = BeginResult(error=Error(kind="run_exists", message=str(error)))
    if given:
        if begun.error and not begun.segment:
            await attempt.repack(step.payload, emptied(given), begun.error.message)
        await worker.store.release(attempt.run_id, given)
    return begun


async def _read(attempt: Attempt, step: Begin) -> tuple[RunInput, Unpacked]:
    check_run_id(attempt.run_id)
    sent = await attempt.unpack(step.payload)
    return await check_start(attempt, RunInput.parse(sent.value, "The run's input")), sent


async def _screened(attempt: Attempt, step: Begin, given: RunInput) -> tuple[RunInput, str | None]:
    """The input as the hooks leave it, and why they blocked it if they did."""
    worker, agents, context, screened = attempt.worker, [given.agent], given.context, None

    def look(tx: Transaction) -> tuple[list[str], JsonValue, bool]:
        state = tx.state
        return (
            list(state.agents),
            state.context if context is None else context,
            state.segment.started.screened,
        )

    if given.resume or given.fork or given.message_id:
        with contextlib.suppress(RunNotFound):
            agents, context, screened = await worker.store.journal.transact(
                (given.fork or attempt).run_id, look
            )
    if (lacking := set(agents) - worker.agents.keys()) and (
        screened or sealed(step.payload) or await worker.store.screens(attempt.run_id, given.agent)
    ):
        # It must not go on record unscreened, so a new run never begins, and an old one stays as it was.
        why = worker.agents.unknown(min(lacking))
        raise (
            UnknownAgent(Error(kind="unknown_agent", message=why)) if screened is None else InvalidInput(why)
        )
    if not worker.agents.have_hook("on_input", agents):
        return given, None
    ctx = ToolContext(run_id=attempt.run_id, context=context, deps=worker.deps)
    given, blocked = await Screen(RunHooks.of(worker, agents), ctx).apply(given)
    await attempt.repack(step.payload, given, blocked)
    return given, blocked


async def _source(attempt: Attempt, given: RunInput) -> tuple[RunInput, _Source | None]:
    """A fork's input with its source's labels, the entries to copy, and all that has narrowed the source."""
    if (fork := given.fork) is None:
        return given, None

    def look(tx: Transaction) -> tuple[RunInput, int, Bounds, e.Prepared | None, dict[str, datetime]]:
        _require("fork", tx.state, fork.turn)
        check_labels(labels := tx.state.segment.started.labels, given.labels)
        labelled = given.replace(labels={**labels, **(given.labels or {})})
        turn = tx.state.turns if fork.turn is None else fork.turn
        return labelled, turn, tx.state.bounds, tx.state.prepared, tx.state.effects.after(turn)

    store = attempt.worker.store
    try:
        labelled, turn, bounds, prepared, later = await store.journal.transact(fork.run_id, look)
    except RunNotFound as error:
        raise InvalidInput(str(error)) from None
    return labelled, (await store.read_fork(attempt.run_id, fork.run_id, turn), bounds, prepared, later)


def _require(action: Literal["resume", "fork"], state: RunState, turn: int | None = None) -> None:
    # Temporal allows one workflow for an id, so a record that is still open has lost its own.
    facts = RunFacts(state.run_id, state.lineage.root_id if state.lineage else None, True, True, state.turns)
    if error := why_not(action, facts, turn):
        raise error


@dataclass(frozen=True, slots=True)
class _Opening:
    attempt: Attempt
    step: Begin
    given: RunInput
    blocked: str | None
    child: ChildInput | None
    source: _Source | None
    store: str
    task_queue: str

    async def take(self) -> BeginResult:
        journal, run_id = self.attempt.worker.store.journal, self.attempt.run_id
        while True:
            opened = await journal.transact(run_id, self._open, create=True)
            if isinstance(opened, BeginResult):
                started = await self.attempt.peek(lambda state: state.segment.started)
                return opened.replace(error=_why_it_cannot_run(self.attempt.worker.agents, started))
            await end_abandoned(journal, run_id, opened, abandoned("it was found on resuming"))

    def _open(self, tx: Transaction) -> BeginResult | int:
        """Returns the number of a segment that must be ended first, if there is one."""
        given = self.given
        if not tx.begun:
            if given.resume:
                raise InvalidInput(str(RunNotFound(tx.run_id)))
            if self.source:
                copy_fork(tx, *self.source)
            self._start(tx)
        elif tx.state.segment.started.mark != self.step.mark:
            if not (given.resume or given.message_id or self.child):
                raise RunExists(tx.run_id)
            if not self.child:
                _require("resume", tx.state)
                check_labels(tx.state.labels, given.labels)
            if not tx.state.segment.ended:
                return tx.state.segment.started.segment
            if given.message_id not in tx.state.message_ids:
                self._start(tx)
        return self._begun(tx.state)

    def _start(self, tx: Transaction) -> None:
        given, child, before = self.given, self.child, tx.state.segment if tx.begun else None
        if before:
            given.check_fits(before.started.agent, tx.state.context)
            for message in tx.state.steering:
                given = given.replace(budget=given.budget or message.budget)
        name = before.started.agent if before else given.agent
        agents = self.attempt.worker.agents
        agent = agents.get(name)
        agents.check_copy(name, given.overrides)
        above = child.lineage.all_agents if child else ()
        asked = (before.started.asked_budget.carried_over() if before else Budget()).overridden_by(
            given.budget
        )
        budget = (agent.budget if agent else Budget()).with_asked(asked)
        deadlines = filter(None, (budget.deadline_from(tx.now), child.deadline_at if child else None))
        handed_to = tx.state.agent if before and tx.state.agent != name else None
        holder = agents.get(handed_to or name)
        labels = {**(tx.state.labels if before else {}), **(given.labels or {})}
        task = "" if before and (child or not given.task.strip()) else given.task
        sent = (given.message_id and not given.resume) or (before and tx.state.has_message)
        if before and task and tx.state.steering:
            # What the last segment left unheard was said before this task.
            tx.append(e.Heard())
        started = e.Started(
            segment=before.started.segment + 1 if before else 1,
            execution=self.step.execution,
            mark=self.step.mark,
            task_queue=self.task_queue,
            agent=name,
            handed_to=handed_to,
            model=holder and holder.model_name,
            task=task,
            images=given.images,
            attachments=given.attachments,
            history=() if before else given.history,
            today=tx.now.date(),
            message_id=given.message_id,
            by=given.by,
            agent_budget=agent and agent.budget,
            budget=budget,
            asked_budget=asked,
            screened=agents.have_hook("on_input", [*agents.reachable_from(name), *above]),
            deadline_at=min(deadlines, default=None),
            policy=given.policy,
            context=tx.state.context if before and given.context is None else given.context,
            labels=labels,
            lineage=child and child.lineage,
        )
        tx.append(started)
        spoke_last = tx.state.transcript.view()[-1].role == "assistant" and not tx.state.steering
        if before and (before.wound_up or spoke_last):
            tx.append(e.Noticed(guard="resumed", text=_GO_ON))
        if sent and tx.state.transcript.unfinished():
            tell_model(tx)
        if self.blocked is not None:
            tx.append(e.blocked(self.blocked))
        measure_conditions(tx, agent)
        if agent:
            open_workspace(tx, self.attempt.worker, agent, given.fork.run_id if given.fork else None)

    def _begun(self, state: RunState) -> BeginResult:
        worker, started = self.attempt.worker, state.segment.started
        calls = [
            PendingCall(
                call=call.number,
                tool=call.call.name,
                lane="agent" if call.spawned else "alone",
                deferred=call.deferred,
            )
            for call in state.transcript.unfinished()
        ]
        prepare, place = needs_preparing(state), state.prepared or state.lineage
        placed = result_for(worker, None if prepare else state.prepared)
        # Any machine can make a fork's folder, given a function and a checkpoint.
        anywhere = prepare and state.checkpoints.whole and state.prepared and state.prepared.ownership
        return BeginResult(
            segment=started.segment,
            store=self.store,
            rollover_events=worker.rollover_events,
            deadline_at=started.deadline_at,
            prepare=prepare,
            host=place.host if place and not (anywhere and anywhere.restorable) else None,
            checkpoints=placed.checkpoints,
            move_after=placed.move_after,
            in_tree=state.lineage is not None,
            watched=(worker.notifier.sends_endings and state.lineage is None)
            or worker.agents.have_hook("on_end", worker.agents.reachable_from(started.agent)),
            over=state.segment.ended is not None,
            sent=bool(self.given.message_id) and not self.given.resume,
            calls=tuple(calls),
            tally=state.totals,
        )


def _why_it_cannot_run(agents: Agents, started: e.Started) -> Error | None:
    if (agent := agents.get(started.agent)) is None:
        return Error(kind="unknown_agent", message=agents.unknown(started.agent))
    models = (model for member in agents.family(agent) for model in member.models)
    for model in models if started.budget.usd or agent.caps else ():
        try:
            if model.prices(0) is None:
                return no_price(agent, model.name)
        except Exception as error:
            return Error(
                kind="model", message=clip(f'The prices of "{model.name}" raised {describe(error)}', 4000)
            )
    if agent.needs_workspace and not (agent.workspace or (started.lineage and started.lineage.workspace)):
        return Error(kind="invalid_input", message=agent.needs_workspace)
    return None
