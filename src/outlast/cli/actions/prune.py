"""The work of `outlast prune` and `erase`."""

import asyncio
from collections.abc import Mapping, Sequence

from typer import confirm

from outlast.base.errors import InvalidInput
from outlast.base.records import Duration, InputModel
from outlast.cli.agents.saved_options import PrivateQueue
from outlast.cli.exits import Exit
from outlast.cli.terminal import out
from outlast.presentation import count
from outlast.store import Store


class _Age(InputModel):
    older_than: Duration | None


async def prune(run_ids: Sequence[str] | None, older_than: str | None, *, dry_run: bool, json: bool) -> Exit:
    age = _Age.parse({"older_than": older_than}, "--older-than").older_than
    store = Store()
    queues = await _private_queues(store)
    pruned = await store.prune(run_ids, older_than=age, dry_run=dry_run)
    if not dry_run:
        _delete_saved_options(queues, pruned.removed)
    if json:
        out.json({"removed": pruned.removed, "kept": pruned.kept, "dry_run": dry_run})
    else:
        _print("Would remove" if dry_run else "Removed", pruned.removed, pruned.kept)
    return Exit.ERROR if set(run_ids or ()) & set(pruned.kept) else Exit.OK


async def erase(
    run_ids: Sequence[str] | None, labels: Mapping[str, str] | None, *, yes: bool, json: bool
) -> Exit:
    from outlast.cli.live.keyboard import at_terminal

    from .signals import connected

    async with connected(Store()) as runs:
        planned = await runs.erase(run_ids, labels=labels, dry_run=True)
        chosen, kept = planned.removed, planned.kept
        if chosen and not yes:
            if json or not at_terminal():
                raise InvalidInput(
                    f"This would erase {count(len(chosen), 'run')} for good. Add --yes to do it."
                )
            _print("Would erase", chosen, kept)
            if not await asyncio.to_thread(confirm, "Erase for good?"):
                return Exit.ERROR
        erased = await runs.erase(chosen)
    if json:
        out.json(erased.replace(kept=kept | erased.kept))
    else:
        _print("Erased", erased.removed, kept | erased.kept)
        for fork, source in erased.forks.items():
            out.line((f"Run {fork} is a fork of {source}, and still holds a copy of it.", "yellow"))
    return Exit.ERROR if kept or erased.kept else Exit.OK


async def _private_queues(store: Store) -> dict[str, PrivateQueue | None]:
    return {info.run_id: PrivateQueue.of(info) for info in await store.runs(limit=None)}


def _delete_saved_options(queues: dict[str, PrivateQueue | None], removed: Sequence[str]) -> None:
    # A fork that was made from Python shares its source's queue.
    freed = {queues.pop(run_id, None) for run_id in removed} - set(queues.values())
    for queue in filter(None, freed):
        queue.delete_files()


def _print(verb: str, removed: Sequence[str], kept: Mapping[str, str]) -> None:
    out.lines([f"{verb} {run_id}"] for run_id in removed)
    out.lines([("Kept ", "yellow"), f"{run_id}: {why}"] for run_id, why in kept.items())
    out.line((f"{verb} {count(len(removed), 'run')}.", "bold"))
