"""Recording a workspace, and showing, undoing and forking what a run did to it."""

import contextlib
import os
import shutil
import sqlite3

import pytest

from outlast import Agent, InvalidInput, Policy, RunLive, Store, ToolContext, tool
from outlast.activities.runtime.agents import Agents
from outlast.checkpoints import files, scanning
from outlast.checkpoints.reviewing import folder_differences
from outlast.checkpoints.undoing import MOVED_IN, UNWATCHED
from outlast.store import schema
from support import MODEL, call, kinds, next_request, turns
from support.folders import DONE, everything, git, puts, texts, write, writer

ODD = ["a b", 'q"\\', "new\nline", "é", os.fsdecode(b"\xff"), "-"]


async def finished(started):
    run = await started
    assert (result := await run.result()).ok, result
    return run


def statuses(diff):
    return {each.path: each.status for each in diff.files}


def last_prompt(model_server):
    return model_server.requests[-1].raw.decode()


async def test_every_kind_of_change_is_in_the_patch_and_is_undone_and_redone(serve, model_server, tmp_path):
    start = {
        "crlf": "1\r\n2\r\n",
        "bin": b"\0\1" * 99,
        "run": "x",
        "file": "1",
        "dir/x": "1",
        "link": "1",
        "own": "1",
        "via/x": "1",
    }
    root, outside = write(tmp_path / "root", start), write(tmp_path / "outside", {"x": "theirs"})
    (root / "empty").mkdir()
    (root / "own").chmod(0o600)
    git(root, "init")
    git(root, "add", ".")
    copy = shutil.copytree(root, tmp_path / "copy")

    @tool
    def change(ctx: ToolContext) -> str:
        """Change files."""
        write(root, dict.fromkeys(["file", "dir/x", "link", "own", "via/x"]))
        (root / "dir").rmdir()
        (root / "via").rmdir()
        write(
            root,
            {
                "crlf": "1\r\n3",
                "bin": b"\xff" * 9,
                "file/x": "",
                "dir": "1",
                "empty/x": "1",
                "deep/er/x": "1",
            },
        )
        write(root, dict.fromkeys(ODD, "odd\n"))
        (root / "run").chmod(0o755)
        (root / "link").symlink_to("crlf")
        (root / "via").symlink_to(outside)
        return "Changed."

    model_server.respond = turns(call("change"), DONE)
    runs = await serve(
        Agent("a", model=MODEL, tools=[change], workspace=root, policy=Policy(allow=["tool:change"]))
    )
    before = everything(root)
    run = await finished(runs.start("a", "Go."))
    after = everything(root)

    git(copy, "apply", input=str(await run.diff()).encode())
    assert everything(copy) == after
    assert await folder_differences(runs.store, await run.receipt(), copy) == {}

    assert (await run.undo()).kept == {}
    assert (everything(root), texts(outside)) == (before, {"x": "theirs"})
    assert ((root / "empty").is_dir(), (root / "deep").exists()) == (True, False)
    assert (root / "own").stat().st_mode & 0o777 == 0o600
    assert (await run.undo(redo=True)).kept == {}
    assert everything(root) == after
    assert (await runs.store.verify(await run.receipt())).ok


async def test_turns_are_told_apart_and_a_persons_edits_are_kept(serve, model_server, tmp_path):
    root = write(tmp_path, {"a": "0", "b": "0", "c": "0"})
    model_server.respond = turns(puts(a="1"), call("gate"), puts(a="3", b="3", new="3"), DONE)
    runs = await serve(writer(root))
    run = await runs.start("writer", "Go.")
    request = await next_request(run)
    with pytest.raises(RunLive):
        await run.undo()
    write(root, {"c": "mine"})
    await request.deny()
    await run.result()

    total, receipt = await run.diff(), await run.receipt()
    assert statuses(total) == receipt.files.changed == {"a": "modified", "b": "modified", "new": "added"}
    assert (total.turns, receipt.refused_calls, len(receipt.files.tree_sha256)) == ([1, 3], 1, 64)
    assert total.notes == ['Changes made while the run stood still, at turn 2, are not its own: "c".']
    assert (statuses(await run.diff(turn=1)), (await run.diff(turn=2)).files) == ({"a": "modified"}, [])
    with pytest.raises(InvalidInput, match="has 4 turns"):
        await run.diff(turn=5)

    write(root, {"b": "mine"})
    assert list((await run.undo(turn=1)).kept) == ["b"]
    assert texts(root) == {"a": "1", "b": "mine", "c": "mine"}
    await run.undo(force=True)
    assert texts(root) == {"a": "0", "b": "0", "c": "mine"}
    await run.undo(redo=True)
    assert texts(root) == {"a": "1", "b": "mine", "c": "mine"}
    await run.undo(turn=4)
    assert texts(root) == {"a": "3", "b": "mine", "c": "mine", "new": "3"}
    assert await run.diff() == total

    await run.undo(turn=1)
    await finished(runs.resume(run.id, "Again."))
    assert r"put files back as they were after turn 1: \"a\", \"new\"" in last_prompt(model_server)
    assert "new" not in statuses(await run.diff())
    assert (await runs.store.verify(receipt)).ok


async def test_what_has_no_copy_is_never_shown_or_undone(serve, model_server, tmp_path):
    private = {".env": "old", "hr/pay": "old", "build/mine": "old"}
    root = write(tmp_path, {".gitignore": "build", "grows": "1", **private})
    os.truncate(write(root, {"huge": ""}) / "huge", files.MAX_FILE + 1)

    def check(ctx) -> bool:
        os.truncate(root / "grows", files.MAX_FILE + 1)
        return True

    model_server.respond = turns(
        call("put", files={".gitignore": "", ".env": "new", "hr/pay": "new", "huge": None}), DONE
    )
    run = await finished(
        (await serve(writer(root, deny=["read:hr/**"], checks=[check]))).start("writer", "Go.")
    )

    diff, undo = await run.diff(), await run.undo(force=True)
    assert statuses(diff) == {".gitignore": "modified", "grows": "modified", "huge": "deleted"}
    assert [each.problem for each in diff.files[1:]] == ["it is over the limit of 10 MiB for a file"] * 2
    assert (await run.receipt()).files.too_large == ["grows"]
    assert (list(undo.files), list(undo.kept)) == ([".gitignore"], ["grows", "huge"])
    assert [(root / name).read_text() for name in private] == ["new", "new", "old"]


async def test_an_ignored_file_that_the_run_moved_is_not_taken_for_a_new_one(serve, model_server, tmp_path):
    start = {".gitignore": "/app/data/\n*.db", "app/main": "1", "app/data/rows": "mine", "old.db": "mine too"}
    root = write(tmp_path, start)
    for name in start:
        os.utime(root / name, (0, 0))

    @tool
    def move() -> str:
        """Rename things."""
        (root / "app").rename(root / "src")
        (root / "old.db").rename(root / "backup")
        write(root, {"src/data/rows": "mine, and more", "old.db": "", "new": "1"})
        return "Moved."

    model_server.respond = turns(call("move"), DONE)
    agent = Agent("a", model=MODEL, tools=[move], workspace=root, policy=Policy(allow=["tool:move"]))
    run = await finished((await serve(agent)).start("a", "Go."))

    undo = await run.undo()
    assert undo.files == {"app/main": "added", "new": "deleted", "src/main": "deleted"}
    assert undo.kept == dict.fromkeys(["backup", "src/data/rows"], MOVED_IN)
    assert undo.notes == [
        'The run moved or deleted ignored or private files in "app/". They are not put back.'
    ]
    assert (texts(root)["src/data/rows"], texts(root)["backup"]) == ("mine, and more", "mine too")
    assert (await run.undo(force=True)).files == dict.fromkeys(undo.kept, "deleted")


async def test_a_file_that_the_run_made_git_ignore_can_be_put_back(serve, model_server, tmp_path):
    root = write(tmp_path, {"local": "mine"})
    model_server.respond = turns(call("put", files={".gitignore": "local", "local": "changed"}), DONE)
    run = await finished((await serve(writer(root))).start("writer", "Go."))

    assert (await run.undo()).kept == {"local": UNWATCHED}
    assert ((await run.undo(force=True)).kept, texts(root)) == ({}, {"local": "mine"})
    await run.undo(redo=True)
    assert texts(root) == {"local": "changed"}


async def test_a_fork_of_a_repositorys_subfolder_keeps_its_ignore_rules(serve, model_server, tmp_path):
    files = {".gitignore": "/app/out/\n*.log", "app/.gitignore": "/own", "app/a": "0", "app/out/mine": "0"}
    git(repo := write(tmp_path / "repo", files), "init")
    later = call("put", files=dict.fromkeys(["a", "b.log", "out/c", "own"], "2"))
    model_server.respond = turns(puts(a="1"), DONE, later, DONE)
    runs = await serve(writer(repo / "app"))
    source = await finished(runs.start("writer", "Go."))

    fork = await finished(runs.fork(source.id, "Go on."))

    assert statuses(await fork.diff(turn=3)) == {"a": "modified"}


async def test_a_workspace_over_the_limit_says_so_and_the_run_goes_on(
    serve, model_server, tmp_path, monkeypatch
):
    monkeypatch.setattr(scanning, "MAX_NAMES", 2)
    model_server.respond = turns(puts(a="1"), puts(b="2", c="2"), puts(d="3"), DONE, DONE)
    (root := tmp_path / "root").mkdir()
    runs = await serve(writer(root))
    grew, was = await finished(runs.start("writer", "Go.")), await finished(runs.start("writer", "Go."))

    diff, receipt = await grew.diff(), await grew.receipt()
    assert (statuses(diff), receipt.files.tree_sha256) == ({"a": "added"}, None)
    assert "limit of 2 files" in receipt.files.not_recorded
    assert diff.notes == [f"Recording stopped at turn 2. {receipt.files.not_recorded}"]
    assert len(await kinds(runs, was, "checkpoint")) == 1
    with pytest.raises(InvalidInput, match=r"has no checkpoints\. The workspace is over the limit"):
        await was.diff()
    for source, expected in ((was, "abcd"), (grew, "a")):
        fork = await finished(runs.fork(source.id, "More."))
        folder = (await kinds(runs, fork, "prepared"))[-1].workspace
        assert (folder != str(root), sorted(texts(folder))) == (True, list(expected))


async def test_an_agent_that_cannot_write_has_no_checkpoints(serve, model_server, tmp_path):
    model_server.respond = turns(DONE)
    runs = await serve(Agent("a", model=MODEL, workspace=write(tmp_path, {"a": "1"})))
    run = await finished(runs.start("a", "Go."))

    assert (await kinds(runs, run, "checkpoint"), (await run.receipt()).files) == ([], None)
    with pytest.raises(InvalidInput, match="no tool that writes"):
        await run.undo()


@pytest.mark.parametrize("kind", ["fixed", "function", "function that gives one folder"])
async def test_a_fork_gets_the_files_of_its_turn_in_a_folder_of_its_own(serve, model_server, tmp_path, kind):
    def make(ctx):
        return write(tmp_path / (ctx.run_id if kind == "function" else "source"), {"seed": "0"})

    model_server.respond = turns(puts(a="1", seed=None), puts(a="2", b="2"), DONE)
    source = write(tmp_path / "source", {"seed": "0", "node_modules/m": "m"})
    runs = await serve(writer(source if kind == "fixed" else make))
    await finished(runs.start("writer", "Go.", id="source"))
    model_server.respond = turns(DONE, puts(forked="1"), DONE)

    installed = {} if kind == "function" else {"node_modules/m": "m"}
    for turn, expected in ((0, {"seed": "0"}), (1, {"a": "1", "forked": "1"})):
        fork = await finished(runs.fork("source", turn=turn))
        folder = (await kinds(runs, fork, "prepared"))[-1].workspace
        assert texts(folder) == expected | installed
        assert f"folder of its own, {folder}" in last_prompt(model_server)
    # Only the agent's own function may have written there.
    assert texts(source) == {"a": "2", "b": "2", "node_modules/m": "m"} | (
        {"seed": "0"} if "one" in kind else {}
    )

    await runs.store.prune(["source"])
    await finished(runs.resume(fork.id, "Again."))
    await fork.undo()
    assert (texts(folder), texts(source)["a"]) == ({"seed": "0"} | installed, "2")


async def test_a_forks_sub_agent_that_names_the_sources_folder_works_in_the_forks(
    serve, model_server, tmp_path
):
    source = write(tmp_path / "source", {"a": "0"})
    lead = Agent(
        "lead", model=MODEL, subagents=[writer(source)], workspace=source, policy=Policy(allow=["tool:put"])
    )
    model_server.respond = turns(DONE)
    runs = await serve(lead)
    run = await finished(runs.start(lead, "Lead."))
    above, below = turns(DONE, call("writer", task="Write."), DONE), turns(puts(a="1"), DONE)
    model_server.respond = lambda request: (above if b"Lead." in request.raw else below)(request)

    fork = await finished(runs.fork(run.id, "More."))

    assert (statuses(await fork.diff(turn=2)), texts(source)) == ({"a": "modified"}, {"a": "0"})


async def test_a_file_is_recorded_once_it_holds_no_secret(serve, model_server, tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "sk-12345678")
    model_server.respond = turns(puts(config="from the environment"), DONE)
    runs = await serve(writer(write(tmp_path, {"config": "sk-12345678"})))
    run = await finished(runs.start("writer", "Go."))

    assert [each.files for each in await kinds(runs, run, "checkpoint")] == [0, 1]
    assert (await run.diff()).files == []


async def test_a_path_that_is_denied_later_is_hidden_in_earlier_turns_too(serve, model_server, tmp_path):
    model_server.respond = turns(puts(a="1", pay="1"), DONE)
    runs = await serve(writer(tmp_path))
    run = await finished(runs.start("writer", "Go."))
    await finished(runs.resume(run.id, "More.", policy=Policy(deny=["read:pay"])))

    assert statuses(await run.diff(turn=1)) == statuses(await run.diff()) == {"a": "added"}


async def test_a_run_from_before_checkpoints_is_forked_from_a_copy(
    serve, model_server, tmp_path, monkeypatch
):
    model_server.respond = turns(puts(a="1"), DONE, puts(a="2"), DONE)
    runs = await serve(writer(source := write(tmp_path / "source", {"a": "0"})))
    with monkeypatch.context() as patch:
        patch.setattr(Agents, "can_write", lambda *_: False)
        run = await finished(runs.start("writer", "Go."))
    with pytest.raises(InvalidInput, match="a release of Outlast that took none"):
        await run.diff()

    fork = await finished(runs.fork(run.id, "More."))

    assert "-1\n\\ No newline at end of file\n+2" in str(await fork.diff())
    assert (texts(source), "as they are now" in last_prompt(model_server)) == ({"a": "1"}, True)


async def test_a_resume_follows_a_folder_that_has_moved(serve, model_server, tmp_path):
    model_server.respond = turns(puts(a="1"), DONE, puts(b="2"), DONE)
    old, new = write(tmp_path / "old", {"a": "0"}), tmp_path / "new"
    run = await finished((await serve(writer(old))).start("writer", "Go."))
    old.rename(new)
    with pytest.raises(InvalidInput, match="no longer a folder on this machine"):
        await run.undo()

    run = await finished((await serve(writer(new))).resume(run.id, "More."))

    assert (texts(new), old.exists()) == ({"a": "1", "b": "2"}, False)
    assert f"moved from {old} to {new}" in last_prompt(model_server)
    await run.undo()
    assert texts(new) == {"a": "0"}


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_runs_share_an_encrypted_copy_which_goes_with_the_last(
    serve, model_server, tmp_path, store_url
):
    def stored():
        with store.database.connect() as connection:
            return [
                bytes(row[0]) for row in connection.exec_driver_sql(f"SELECT data FROM {schema.objects.name}")
            ]

    root = write(tmp_path, {f"d{n % 3}/{n}": str(n) for n in range(600)})
    model_server.respond = turns(puts(new="new"), DONE)
    runs = await serve(writer(root), store=(store := Store(store_url, keys="a-key-of-enough-characters")))
    first = await finished(runs.start("writer", "Go."))
    await first.undo()
    copies = stored()
    second = await finished(runs.start("writer", "Go."))

    assert (len(stored()), {each[:1] for each in copies}) == (len(copies), {b"\xff"})
    await store.prune([first.id])
    assert (await second.undo()).files == {"new": "deleted"}
    await store.prune([second.id])
    assert stored() == []


@pytest.mark.parametrize("database", ["sqlite"])
async def test_a_copy_that_was_tampered_with_is_not_restored(serve, model_server, tmp_path):
    model_server.respond = turns(puts(a="1"), DONE)
    runs = await serve(writer(write(tmp_path, {"a": "0"})))
    run = await finished(runs.start("writer", "Go."))
    receipt = await run.receipt()
    with contextlib.closing(sqlite3.connect(runs.store.database.files[0])) as raw, raw:
        raw.execute("UPDATE outlast_objects SET data = (SELECT min(data) FROM outlast_objects)")

    assert "checkpoints was changed" in (await runs.store.verify(receipt)).problem
    with pytest.raises(Exception, match="checkpoints was changed"):
        await run.undo()
    assert texts(tmp_path) == {"a": "1"}
