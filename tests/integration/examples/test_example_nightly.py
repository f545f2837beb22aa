import os
import subprocess
import sys
from pathlib import Path

import pytest
from temporalio.client import ScheduleOverlapPolicy, WorkflowFailureError

from outlast import Store
from outlast.toolkit import Sandbox
from support import call, calls, eventually, say, turns

FIXED = "def double(n):\n    return 2 * n\n"
PROJECT = {
    "src/sums.py": "def double(n):\n    return n\n",
    "tests/test_sums.py": "from sums import double\n\ndef test_double():\n    assert double(2) == 4\n",
    # The sandbox compiles afresh what it imports, so plugins would make each run slow.
    "pytest.ini": "[pytest]\npythonpath = src\naddopts = --disable-plugin-autoload\n",
}


def git(folder, *arguments):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    return subprocess.check_output(["git", "-C", folder, *author, *arguments], text=True)


@pytest.fixture
def origin(tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    for name, text in PROJECT.items():
        (file := tmp_path / "origin" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Begin"]):
        git(tmp_path / "origin", *command)
    return tmp_path / "origin"


@pytest.mark.skipif(bool(Sandbox().shortfall()) and not os.environ.get("CI"), reason="needs the sandbox")
async def test_the_schedule_publishes_verified_work_and_nothing_else(example, model_server, client, origin):
    schedule = client.get_schedule_handle("nightly-coder")

    async def night(number):
        async def started():
            return (await schedule.describe()).info.recent_actions[number:]

        action = (await eventually(started))[0].action
        handle = client.get_workflow_handle(action.workflow_id, run_id=action.first_execution_run_id)
        return await handle.result()

    lines = [
        "for f in $(git ls-files '*.py'); do wc -l \"$f\"; done > /tmp/sizes",
        "[[ -s /tmp/sizes ]] && printf 'def test_more():\\n    pass\\n' > tests/test_more.py",
        'git checkout -qb nightly && git add -A && git commit -qm "$(echo Double it)"',
    ]
    work = [
        call("write_file", path="src/sums.py", content=FIXED),
        *(call("shell", command=each) for each in lines),
    ]
    model_server.respond = turns(calls(*work), say("Fixed."))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    worker = example("nightly.py", NIGHTLY_REPOSITORY=origin, NIGHTLY_SETUP="true", PATH=path)
    await eventually(lambda: "Serving" in worker.output, 60)
    try:
        branch = await night(0)
        assert git(origin, "show", f"{branch}:src/sums.py") == FIXED
        assert git(origin, "diff", "--name-only", "HEAD", branch).split() == [
            "src/sums.py",
            "tests/test_more.py",
        ]
        assert git(origin, "log", "-1", "--format=%an: %s", branch) == "coder (Outlast agent): Double it\n"

        model_server.respond = turns(call("write_file", path="tests/test_sums.py", content=""), say("Fixed."))
        await schedule.trigger(overlap=ScheduleOverlapPolicy.ALLOW_ALL)
        with pytest.raises(WorkflowFailureError) as failure:
            await night(1)
    finally:
        await schedule.delete()
    assert git(origin, "branch", "--list", "outlast/*").split() == [branch]
    (kept,) = (origin.parent / "checkouts").iterdir()
    assert f"Nothing was published. See `outlast show {kept.name}`" in str(failure.value.cause)
    assert {name: (kept / name).read_text() for name in PROJECT} == PROJECT
    store = Store()
    assert "1 failed" in (await store.result(kept.name)).outcome.verified.reason
    store.close()
    worker.terminate()
    assert worker.wait(60) == 0
