"""Bad input gets one line, before any server starts."""

import contextlib
import subprocess
import sys

import pytest

from outlast import Store
from outlast.embedded import server
from support.records import start

MODEL = ("--model", "openai-chat:gpt-4o")
FILES = {
    "raises.py": "x = 1\n1 / 0",
    "syntax.py": "def",
    "empty.py": "",
    "two.py": "\ufefffrom outlast import Agent\r\n"
    "both = [Agent(n, model='openai-chat:x') for n in ('ann', 'bo')]\r\n",
}


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (("run", "Do"), "set OUTLAST_MODEL"),
        (("run", " ", *MODEL), '"task" is empty'),
        (("run", "Do", "--model", "opnai-chat:x"), "openai-chat"),
        (("run", "Do", *MODEL, "--usd", "-1"), "usd"),
        (("run", "Do", *MODEL, "--deadline", "soon"), "deadline"),
        (("run", "Do", *MODEL, "--workspace", "nowhere"), "is not a folder"),
        (("run", "Do", *MODEL, "--context-window", "0"), "context_window"),
        (("run", "Do", *MODEL, "--id", ""), "A run id is"),
        (("run", "Do", "--agent", "two.py"), "ann, bo"),
        (("run", "Do", "--agent", "two.py:an"), 'Did you mean "ann"'),
        (("worker", "missing.py"), "There is no file"),
        (("worker", "raises.py"), "line 2: ZeroDivisionError"),
        (("worker", "syntax.py"), "SyntaxError"),
        (("worker", "empty.py"), "defines no Agent"),
        *(((name, "x\x1b[2J"), 'run "x\\u001b[2J"') for name in ("show", "watch", "approve", "deny")),
    ],
)
def test_bad_input_is_one_line(args, expected, cli, tmp_path, monkeypatch):
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    ran = cli(*args)
    assert (ran.exit_code, ran.stdout, ran.stderr.count("\n")) == (1, "", 1)
    assert expected in ran.stderr
    assert server() is None


@pytest.mark.parametrize("name", ["notes.txt", "notes.txt/store.db", "."])
def test_a_store_that_cannot_be_opened_is_one_line(name, cli, tmp_path):
    (tmp_path / "notes.txt").write_text("not a database" * 100)
    ran = cli("runs", env={"OUTLAST_STORE": f"sqlite:///{tmp_path / name}"})
    assert (ran.exit_code, ran.stderr.count("\n")) == (1, 1)


def test_a_malformed_label_is_a_usage_error(cli):
    assert cli("runs", "--label", "team").exit_code == 2


@pytest.mark.parametrize(
    ("option", "expected"),
    [("--limit=x", "'--limit': it should be a whole number"), ("--state=x", "'--state': 'x' is not one of")],
)
def test_an_options_bad_value_is_explained_in_plain_words(option, expected, cli):
    ran = cli("runs", option)
    assert (ran.exit_code, expected in ran.stderr) == (2, True)


def test_the_version_is_printed(cli):
    assert cli("--version").stdout.startswith("outlast 0.")


def test_start_up_imports_nothing_heavy():
    program = (
        "import sys, outlast.cli; print({'temporalio', 'sqlalchemy', 'pydantic', 'rich'} & {*sys.modules})"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


async def test_the_lists_import_no_temporal_while_it_is_down_and_nothing_for_running_agents():
    with contextlib.closing(Store()) as store:
        await start(store, "live")
    program = (
        "import sys, outlast.cli.app as cli\n"
        "for command in 'runs', 'inbox': cli.app([command], standalone_mode=False)\n"
        "print(*sys.modules, file=sys.stderr)"
    )
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    heavy = {
        *("temporalio", "google.protobuf", "cryptography", "alembic", "sqlalchemy.dialects.postgresql"),
        *("filelock", "httpx", "fastapi", "opentelemetry", "rich.markdown"),
        *("outlast.client", "outlast.agent", "outlast.models", "outlast.toolkit", "outlast.activities"),
    }
    assert ("live" in ran.stdout, "Nothing is waiting." in ran.stdout) == (True, True)
    assert heavy & set(ran.stderr.split()) == set()
