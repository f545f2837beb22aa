"""`outlast diff`, `undo` and `verify --workspace`, with no worker."""

import asyncio
import json
import shutil

from support import turns
from support.folders import DONE, git, puts, texts, write, writer


async def test_a_run_is_reviewed_verified_and_undone(serve, model_server, tmp_path, cli, spawn):
    root = write(tmp_path / "root", {"a": "0\n", "b": "0\n"})
    copy = shutil.copytree(root, tmp_path / "copy")
    model_server.respond = turns(puts(a="\x1b[2J1\n"), puts(b=None, c="\0"), DONE)
    run = await (await serve(writer(root))).start("writer", "Go.")
    await run.result()
    await serve.stop()

    def use():
        shown = spawn("diff", run.id, terminal=True)
        assert shown.finish() == 0
        assert ("+\\u001b[2J1" in shown.output, "\x1b[2J" in shown.output) == (True, False)
        assert "A binary file changed." in shown.output
        assert [
            each["path"] for each in json.loads(cli("diff", run.id, "--turn", 1, "--json").stdout)["files"]
        ] == ["a"]

        receipt = write(tmp_path, {"receipt.json": cli("receipt", run.id).stdout}) / "receipt.json"
        differs = cli("verify", receipt, "--workspace", copy)
        assert (differs.exit_code, "modified a" in differs.stdout) == (11, True)
        git(copy, "apply", input=cli("diff", run.id).stdout_bytes)
        assert cli("verify", receipt, "--workspace", copy).exit_code == 0

        refused = cli("undo", run.id)
        assert (refused.exit_code, "Add --yes" in refused.stderr, texts(root)) == (1, True, texts(copy))
        asked = spawn("undo", run.id, "--turn", 1, terminal=True)
        for text in ("restore b", "delete  c", "Go ahead?"):
            asked.expect(text)
        asked.type("y")
        assert (asked.finish(), set(texts(root))) == (0, {"a", "b"})

        write(root, {"a": "mine"})
        kept = cli("undo", run.id, "--yes")
        assert (kept.exit_code, "a: someone else has changed it too" in kept.stdout) == (1, True)
        assert (cli("undo", run.id, "--yes", "--force").exit_code, texts(root)["a"]) == (0, "0\n")
        assert (cli("undo", run.id, "--yes", "--redo").exit_code, texts(root)["a"]) == (0, "mine")
        assert "2 files put back as they were after turn 1" in cli("show", run.id).stdout

    await asyncio.to_thread(use)
