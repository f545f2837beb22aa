"""What callers do to a run's state: starts, forks and signals."""

from outlast.base.media import Media
from outlast.core.context.messages import AssistantMessage, UserMessage
from outlast.core.log import entries as e
from outlast.core.log.segment import Segment
from outlast.core.log.state import RunState
from outlast.core.log.transcript import NOTICE
from outlast.core.protocol.lineage import Bounds
from outlast.core.protocol.outcomes import Own
from outlast.core.spending.budget import NOTHING


def start(state: RunState, entry: e.Started) -> None:
    state.segment = Segment(entry)
    state.spend.charged, state.spend.segment_usd = NOTHING, 0
    state.before_segment = state.counts.copy(), state.waited_seconds
    state.narrow(Bounds(limits=(entry.policy,) if entry.policy else ()))
    if entry.lineage:
        state.root_id = entry.lineage.root_id
        state.narrow(entry.lineage.bounds)
        state.effects.unseen = dict(entry.lineage.bounds.done)
        state.remember(entry.lineage.remembered)
    if entry.message_id:
        state.message_ids.add(entry.message_id)
    if entry.context != state.context:
        state.context, state.steering = (
            entry.context,
            [each.replace(context=None) for each in state.steering],
        )
    if entry.history:
        # Providers want a user's message first, and compaction keeps the first.
        state.say(UserMessage(text=f"{NOTICE} The conversation began elsewhere.", origin="task"))
    for said in entry.history:
        spoke = AssistantMessage(text=said.text) if said.role == "assistant" else None
        state.transcript.add(spoke or _user_message(said.text, said.attachments))
    if entry.task:
        message = _user_message(entry.task, (*entry.images, *entry.attachments))
        state.hear_person(message.replace(origin="task"), entry.at)
        state.plan = state.approved_plan = None
        # A sub-agent's task comes from a model, so it lifts no person's denial.
        state.denials = state.denials if entry.lineage else {}


def fork(state: RunState, entry: e.Forked) -> None:
    state.narrow(entry.bounds)
    state.effects.unseen |= entry.done_later
    state.born, state.root_id, state.forked_from = entry.at, None, entry.source
    state.copied = Own(turns=state.turns, tools_called=state.counts["tools_called"], usage=state.spend.usage)
    state.worked_seconds = state.waited_seconds = state.spend.own_usd = 0
    state.message_ids, state.steering, state.waiting_since = set(), [], None
    state.models, state.versions = {}, {}


def apply_signal(
    state: RunState, entry: e.Steered | e.Heard | e.Paused | e.Unpaused | e.Stopping | e.Woken
) -> None:
    match entry:
        case e.Steered():
            state.steering.append(entry)
            state.denials = {}
            state.narrow(Bounds(limits=(entry.policy,) if entry.policy else ()))
            state.message_ids.update(filter(None, [entry.message_id]))
        case e.Heard():
            _hear(state, entry)
        case e.Paused() | e.Unpaused():
            state.segment.paused = isinstance(entry, e.Paused)
        case e.Woken():
            for call in state.transcript.unfinished():
                call.woken = entry if call.dispatched else None
        case e.Stopping():
            state.segment.stop, state.segment.stop_seq = entry.cause, entry.seq


def _hear(state: RunState, entry: e.Heard) -> None:
    if entry.defers:
        state.transcript.defer()
        state.files.close_round()
    for message in state.transcript.arrived:
        state.say(message)
    state.context = state.next_context
    for steered in state.steering:
        if steered.attachments or not steered.answers:
            state.hear_person(_user_message(steered.text, steered.attachments), steered.at)
    state.steering, state.transcript.arrived = [], []
    state.segment.watch.start_afresh()


def _user_message(text: str, files: tuple[Media, ...]) -> UserMessage:
    return UserMessage(
        text="\n\n".join([text, *(each.in_words() for each in files if each.text is not None)]),
        images=tuple(each for each in files if each.is_image),
        documents=tuple(each for each in files if each.is_pdf),
    )
