"""What tool calls, and the requests about them, do to a run's state."""

from datetime import datetime

from outlast.core.context.file_versions import follow
from outlast.core.log import entries as e
from outlast.core.log.state import MAX_DEATHS, RunState
from outlast.core.log.transcript import OpenCall
from outlast.core.policy.gate import PLAN_TOOL
from outlast.core.replies.calls import call_key, late_note


def apply_call(state: RunState, entry: e.CallEntry, call: OpenCall) -> None:
    match entry:
        case e.CallJudged():
            call.gated = entry
            state.counts["malformed_tool_args"] += entry.malformed
        case e.Dispatched():
            state.counts["tools_called"] += not call.dispatched
            call.deaths += call.running is not None
            call.running, call.dispatched, call.sleeping = entry, True, None
            call.untrusted = entry.taint.untrusted
            state.taint |= entry.taint
        case e.Returned():
            if entry.status == "interrupted" and (call.in_doubt or call.deaths + 1 >= MAX_DEATHS):
                state.doubts.add(call_key(call.call.name, call.arguments))
                state.interrupted[call.number] = call
            elif entry.status == "ok" and call.in_doubt and not call.spawned:
                _succeeded(state, call, entry.at)
            call.running = call.sleeping = None
            state.counts["tool_errors"] += entry.status == "error"
            state.counts["refused_calls"] += entry.status == "denied"
            state.counts["blocked_sends"] += entry.blocked_send
            if entry.tool == PLAN_TOOL and entry.status == "denied":
                state.plan = state.plan or "refused"
            state.sandbox = entry.sandbox or state.sandbox
            state.loaded_tools |= dict.fromkeys(entry.loads)
            state.files.note(entry.files)
            for other in state.transcript.calls.values() if entry.files else ():
                follow(other.versions, entry.files)
            _close_round(state, state.transcript.answer(entry))
        case e.Sleeping():
            call.running, call.sleeping, call.deaths = None, entry, 0
            state.segment.watch.start_afresh()
        case e.LateResult():
            call.late_result = entry
            if call.request:
                call.request = call.request.replace(text=late_note(entry.text))
        case e.HandedOff():
            state.agents = [*(name for name in state.agents if name != entry.agent), entry.agent]
            state.segment.watch.start_afresh()
        case e.Spawned():
            call.spawned, state.root_id = entry, state.root_id or state.run_id
            call.inherited = frozenset(state.denials)
        case e.Joined():
            call.untrusted = entry.bounds.taint.untrusted
            state.spend.join(entry)
            for key, at in entry.bounds.done.items():
                if state.effects.done_at(key) != at:
                    state.effects.add(key, state.turns, at)
            # Those that it inherited may have lapsed here since.
            added = {key: why for key, why in entry.bounds.denials.items() if key not in call.inherited}
            state.narrow(entry.bounds.replace(denials=added))
            state.remember(entry.remembered)


def apply_request(state: RunState, entry: e.Requested | e.Decided) -> None:
    if isinstance(entry, e.Requested):
        state.waiting_since = state.waiting_since or entry.at
        state.requests[entry.request.request_id] = entry.request
        state.transcript.calls[entry.request.call].ask(entry.request, entry.at)
        return
    request, call = state.requests.pop(entry.request_id), state.transcript.calls[entry.call]
    call.decide(request, entry)
    if not state.requests and state.waiting_since:
        state.waited_seconds += (entry.at - state.waiting_since).total_seconds()
        state.waiting_since = None
    if request.kind == "plan" and entry.decision in ("approve", "revise", "deny"):
        state.plan = "approved" if entry.decision == "approve" else None
        state.approved_plan = request.text if state.plan else None
    state.remember(entry.remember)
    if entry.decision == "deny":
        state.denials |= dict.fromkeys(call.keys, entry.reason or "")
    elif entry.decision == "answer":
        state.denials = {}


def learn_late(state: RunState, entry: e.LateResult, call: OpenCall) -> None:
    call.late_result = entry
    state.late.append(call)
    state.doubts -= call.keys
    if entry.status == "ok":
        _succeeded(state, call, entry.at)


def _succeeded(state: RunState, call: OpenCall, at: datetime) -> None:
    for key in call.keys:
        state.effects.add(key, state.turns, at)


def _close_round(state: RunState, finished: list[OpenCall]) -> None:
    if seen := tuple(call.seen() for call in finished):
        state.files.close_round()
        state.segment.watch.observe_round(seen, state.turns, state.todo)
    if ran := [call for call in seen if call.ran]:
        state.segment.last_call_failed = ran[-1].failed
