"""Models sometimes use one id for several calls of a reply. A repeat must not run twice."""

import hashlib
import json
from collections.abc import Sequence

from outlast.core.context.messages import Call, Reply


def distinct(reply: Reply) -> Reply:
    """The reply with each call once, under an id of its own."""
    calls = tuple(distinct_calls(reply.calls).values())
    return reply if calls == reply.calls else reply.replace(calls=calls)


def distinct_calls(calls: Sequence[Call]) -> dict[int, Call]:
    """The calls that remain, by their place among those given.

    A call with an earlier one's id, name and arguments is left out. One that shares only the id, or has
    none, gets a new id.
    """
    taken = {call.id for call in calls}
    if len(taken) == len(calls) and "" not in taken:
        return dict(enumerate(calls))
    kept: dict[int, Call] = {}
    seen: dict[str, set[tuple[str, str]]] = {}
    for place, call in enumerate(calls):
        earlier, content = seen.setdefault(call.id, set()), (call.name, _canonical(call.arguments))
        if call.id and content in earlier:
            continue
        call_id = "" if earlier else call.id
        while not call_id or (call_id != call.id and call_id in taken):
            # Mistral takes only nine letters and digits.
            call_id = hashlib.sha256(ascii((place, call.id, call_id)).encode()).hexdigest()[:9]
        earlier.add(content)
        taken.add(call_id)
        kept[place] = call.replace(id=call_id)
    return kept


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments.strip() or "{}"), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments.strip()
