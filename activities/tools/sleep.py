"""Calls that sleep on the workflow's timer: a tool whose job is not ready, and the `wait` tool."""

from datetime import timedelta

from outlast.base.records import LONGEST
from outlast.core.log import entries as e
from outlast.core.log.transcript import OpenCall
from outlast.core.protocol.steps import CallResult
from outlast.store.journal import Transaction

_SHORTEST = timedelta(milliseconds=50)


def fall_asleep(
    tx: Transaction, call: OpenCall, duration: timedelta, reason: str, *, wait: bool = False
) -> CallResult:
    duration = min(max(duration, _SHORTEST), LONGEST)
    sleep = e.Sleeping(
        call=call.number, tool=call.call.name, until=tx.now + duration, reason=reason, wait=wait
    )
    tx.append(sleep)
    return end_wait(tx, call) if wait else CallResult(retry_in=duration.total_seconds())


def end_wait(tx: Transaction, call: OpenCall) -> CallResult:
    """Tell the model why the wait is over, or sleep on if it is not."""
    sleep = call.sleeping
    if call.woken:
        by, reason = call.woken.by or "A person", call.woken.reason
        why = f"{by} ended the wait{f': {reason}' if reason else '.'}"
    elif tx.state.has_message or sleep is None:
        why = "A message ended the wait."
    elif (left := sleep.until - tx.now) > timedelta(0):
        return CallResult(retry_in=max(left, _SHORTEST).total_seconds())
    else:
        why = "The wait is over."
    slept = (tx.now - sleep.at).total_seconds() if sleep else 0
    tx.answer(call, "ok", f"You slept for {slept:,.0f} s, until {tx.now:%Y-%m-%d %H:%M:%S} UTC. {why}")
    return CallResult()
