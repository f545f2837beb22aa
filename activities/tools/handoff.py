"""Handing a run over to another agent. Its transcript, budget, taint and narrowing policies stay with it."""

from outlast.activities.runtime.run import RunContext
from outlast.core.log import entries as e
from outlast.core.log.transcript import OpenCall
from outlast.core.protocol.steps import CallResult
from outlast.store.journal import Transaction


def hand_off(tx: Transaction, run: RunContext, call: OpenCall, name: str) -> CallResult:
    if run.gate.planning:
        tx.answer(call, "denied", "Denied: a person must approve your plan first.")
    elif tx.state.agent != call.agent:
        tx.answer(call, "error", f"The conversation has already been handed to {tx.state.agent}.")
    else:
        tx.append(e.HandedOff(call=call.number, tool=call.call.name, agent=name))
        tx.answer(call, "ok", f"You are now {name}. Go on with the conversation, by your own instructions.")
    return CallResult()
