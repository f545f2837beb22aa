"""Leaving no byte of deleted workflows in the embedded server's files.

Temporal leaves a deleted execution's timers and tasks, which name its workflow, until each comes due and
finds nothing to act on. So nothing changes for the server when they are taken out of its database.
"""

import os
from collections.abc import Collection
from uuid import UUID

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from outlast.base.sqlite_files import wiping
from outlast.settings import home

from .connect import is_embedded
from .dev_server import DevServer

# Each table of tasks, and whether it wraps them in another message.
_TASKS = {"timer_tasks": False, "transfer_tasks": False, "visibility_tasks": False}
_TASKS |= {"tasks": True, "tasks_v2": True}
# The numbers of the fields, which every kind of task has alike.
_WRAPPED, _WORKFLOW, _EXECUTION = 1, 2, 3


def wipe(address: str, workflow_ids: Collection[str], executions: Collection[str]) -> None:
    """Call it after deleting the executions. A server at any other address is its owner's to look after."""
    if not is_embedded(address):
        return
    server = DevServer(home() / "temporal")
    wanted = {each.encode() for each in workflow_ids}
    with wiping(server.folder / "temporal.db") as database:

        def is_left_over(data: bytes, wrapped: bool) -> bool:
            task = _fields(_fields(data).get(_WRAPPED, b"") if wrapped else data)
            return task.get(_WORKFLOW) in wanted and task[_EXECUTION] not in remaining

        database.create_function("is_left_over", 2, is_left_over)
        database.execute("BEGIN IMMEDIATE")
        # The id may be in use again, or belong to a workflow of another type or namespace.
        remaining = {
            str(UUID(bytes=each)).encode() for (each,) in database.execute("SELECT run_id FROM executions")
        }
        for (table,) in database.execute("SELECT name FROM sqlite_master").fetchall():
            if table in _TASKS:
                database.execute(f"DELETE FROM {table} WHERE is_left_over(data, ?)", [_TASKS[table]])
        # An execution's history, and its row in the list of workflows, can outlast it. There is one shard.
        trees = [(UUID(each).bytes,) for each in executions]
        database.executemany("DELETE FROM history_node WHERE shard_id = 1 AND tree_id = ?", trees)
        database.executemany("DELETE FROM history_tree WHERE shard_id = 1 AND tree_id = ?", trees)
        database.create_function("is_deleted", 1, set(executions).__contains__)
        database.execute("DELETE FROM executions_visibility WHERE is_deleted(run_id)")
        database.execute("COMMIT")
    # Its warnings name workflows.
    os.truncate(server.log, 0)


def _fields(data: bytes) -> dict[int, bytes]:
    fields = UnknownFieldSet(Empty.FromString(data))
    return {fields[n].field_number: fields[n].data for n in range(len(fields))}
