"""The work of `outlast prune`."""

from collections.abc import Sequence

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
    queues = {info.run_id: PrivateQueue.of(info) for info in await store.runs(limit=None)}
    pruned = await store.prune(run_ids, older_than=age, dry_run=dry_run)
    if not dry_run:
        # A fork that was made from Python shares its source's queue.
        freed = {queues.pop(run_id, None) for run_id in pruned.removed} - set(queues.values())
        for queue in filter(None, freed):
            queue.delete_files()
    if json:
        out.json({"removed": pruned.removed, "kept": pruned.kept, "dry_run": dry_run})
    else:
        verb = "Would remove" if dry_run else "Removed"
        out.lines([f"{verb} {run_id}"] for run_id in pruned.removed)
        out.lines([("Kept ", "yellow"), f"{run_id}: {why}"] for run_id, why in pruned.kept.items())
        out.line((f"{verb} {count(len(pruned.removed), 'run')}.", "bold"))
    return Exit.ERROR if set(run_ids or ()) & set(pruned.kept) else Exit.OK
