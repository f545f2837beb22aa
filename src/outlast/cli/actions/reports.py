"""The work of the commands that read. Temporal is consulted only about live runs, and only if it is up."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from outlast.base.errors import RunNotFound
from outlast.cli.agents.saved_options import tell_stranded
from outlast.cli.live.feed import Feed
from outlast.cli.render.entries import trail
from outlast.cli.render.requests import how_to_decide, request_lines
from outlast.cli.render.results import RUN_COLUMNS, figures_of, result_lines, run_row, stall_lines, state_of
from outlast.cli.render.trees import segment_lines, tree_lines
from outlast.cli.terminal import err, out
from outlast.core.log import entries as e
from outlast.core.protocol.requests import Request
from outlast.presentation import count
from outlast.store import RunFilter, RunInfo, Store

if TYPE_CHECKING:
    from outlast.client import Runs

_POLL_SECONDS = 0.1


async def list_runs(wanted: RunFilter, *, limit: int, json: bool) -> None:
    store = Store()
    found = await store.runs(wanted, limit=limit)
    # A run that the store takes for live may have ended, and so belong in a list of ended ones.
    only_ended = wanted.outcome or wanted.state == "ended" or wanted.ok is not None
    if (only_ended or any(info.state != "ended" for info in found)) and (runs := await _if_up(store)):
        found = await runs.list(limit=limit, **vars(wanted))
    if json:
        out.json(found)
    elif found:
        failures = await _failures(store, found)
        out.table(RUN_COLUMNS, [run_row(info, failures.get(info.run_id)) for info in found])
        out.lines(stall_lines(found))
    else:
        out.line("No runs yet. Start one with `outlast run`." if wanted == RunFilter() else "No runs match.")
    tell_stranded(found)
    if len(found) == limit and not json:
        err.line((f"These are the newest {limit:,}. Raise --limit for more.", "dim"))


async def list_requests(labels: Mapping[str, str] | None, *, limit: int | None, json: bool) -> None:
    store = Store()
    found: Sequence[Request] = await store.requests(labels=labels, limit=limit)
    if found and (runs := await _if_up(store)):
        found = await runs.inbox(labels=labels, limit=limit)
    if json:
        out.json(found)
    else:
        for request in found:
            _print_request(request)
        total = await store.count_open_requests(labels)
        out.line(f"{count(total, 'request')} waiting." if found else "Nothing is waiting.")
        if len(found) == limit and total > limit:
            err.line((f"These are the oldest {limit:,}. Raise --limit for more.", "dim"))
    infos = await store.infos([each.run_id for each in found])
    tell_stranded(infos[each.run_id] for each in found if each.run_id in infos)


async def show_run(run_id: str, *, brief: bool, json: bool) -> None:
    store = Store()
    info, _ = await find_run(store, run_id)
    entries = await store.entries(run_id)
    ended = await store.ending(run_id) if info.state == "ended" else None
    if json:
        ending = {"summary": ended and ended.summary, "result": ended and ended.result}
        out.json({**ending, "tool_calls": await store.tool_calls(run_id), "entries": entries})
        return
    out.line((f"Run {run_id}", "bold"), *(f"  {key}={value}" for key, value in info.labels.items()))
    if info.parent_id:
        out.line((f"A sub-agent of {info.parent_id}", "dim"))
    if info.forked_from:
        out.line((f"A fork of {info.forked_from}", "dim"))
    out.lines([*trail(entries, brief=brief, width=out.width), [], *segment_lines(entries)])
    members = await store.runs(RunFilter(root=info.root_id or run_id), limit=None)
    out.lines(tree_lines(info, members, await _failures(store, [info, *members])))
    for request in await store.requests(run_id):
        _print_request(request)
    _print_standing(info, ended)
    tell_stranded([info])


async def watch_run(run_id: str, *, json: bool) -> None:
    from outlast.cli.live.follow import race
    from outlast.client.events import stored_events

    store, feed = Store(), Feed(text=out, notes=out)
    info, runs = await find_run(store, run_id)
    if runs is None and info.state != "ended":
        err.line(("Temporal is not answering. The run goes on once it and a worker are up.", "yellow"))
    tell_stranded([info])
    events = (await runs.get(run_id)).events() if runs else stored_events(store, run_id)

    async def follow() -> None:
        async for event in events:
            if json:
                out.json(event, indent=None)
            elif isinstance(event, e.Requested) and await is_open(store, event.request):
                out.line()
                _print_request(event.request)
            else:
                feed.show(event)

    if json:
        await follow()
    else:
        await race(follow(), _print_requests_below(store, run_id))
        _print_standing(await store.info(run_id), await store.ending(run_id))


async def _print_requests_below(store: Store, run_id: str) -> None:
    seen: set[str] = set()
    while True:
        await asyncio.sleep(_POLL_SECONDS)
        for request in await store.requests(run_id):
            if request.run_id != run_id and request.request_id not in seen:
                seen.add(request.request_id)
                out.line()
                _print_request(request)


async def _failures(store: Store, infos: Sequence[RunInfo]) -> dict[str, e.Ended]:
    """Only its ending tells a terminated run from one that failed."""
    failed = [info.run_id for info in infos if info.outcome == "failed"]
    return {run_id: ended for run_id in failed if (ended := await store.ending(run_id))}


def _print_request(request: Request) -> None:
    out.lines([*request_lines(request), *how_to_decide(request), []])


def _print_standing(info: RunInfo, ended: e.Ended | None) -> None:
    if ended:
        # An older ending lacks a fork's own figures.
        result = ended.result.replace(
            stats=ended.result.stats.replace(own=info.own if info.forked_from else None)
        )
        out.lines(result_lines(result, ended.summary))
    else:
        word, style = state_of(info)
        out.line((word.capitalize(), f"bold {style}"), f": {figures_of(info)}")
        out.lines(stall_lines([info]))


async def is_open(store: Store, request: Request) -> bool:
    found = await store.request(request.request_id)
    return found is not None and found[1] is None


async def find_run(store: Store, run_id: str) -> tuple[RunInfo, "Runs | None"]:
    """The run, and a client if the run may be live and Temporal is up."""
    try:
        if (info := await store.info(run_id)).state == "ended":
            return info, None
    except RunNotFound:
        pass
    if runs := await _if_up(store):
        return await (await runs.get(run_id)).info(), runs
    return await store.info(run_id), None


async def _if_up(store: Store) -> "Runs | None":
    from outlast.embedded import running_client

    if (client := await running_client()) is None:
        return None
    from outlast.client import Runs

    return Runs(client, store=store, via="cli")
