"""`outlast receipt`, `verify` and `health`."""

import asyncio
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest

from outlast import Agent
from outlast.checks import Review
from outlast.cli.actions.audits import read_since
from outlast.cli.render.health import health_lines
from outlast.cli.terminal import Output
from outlast.store import Health, HealthQuery
from outlast.store.schema import GUARDS, OUTCOMES, entries
from support import MODEL, say


async def test_receipts_records_and_health_come_from_the_store(
    serve, model_server, cli, store_url, tmp_path, monkeypatch
):
    model_server.script(say("Done"), say("PASS fine"), say("Hello"))
    checked, plain = (
        Agent("checked", model=MODEL, checks=[Review("Good.")]),
        Agent("plain", model="openai-chat:x"),
    )
    runs = await serve(checked, plain)
    await (run := await runs.start(checked, "Café", labels={"team": "a"})).result()
    await (await runs.start(plain, "Hi")).result()
    monkeypatch.chdir(tmp_path)

    def verify(data):
        Path("r.json").write_bytes(data if isinstance(data, bytes) else data.encode())
        ran = cli("verify", "r.json")
        return ran.exit_code, ran.output

    def receipts():
        text = cli("receipt", run.id).stdout
        resaved = json.dumps(json.loads(text), indent="\t", sort_keys=True).replace("\n", "\r\n")
        assert verify(text) == verify(resaved.encode("utf-8-sig")) == verify(text.encode("utf-16"))
        for changed, code, expected in (
            (text, 0, "done, verified"),
            (text.replace("Café", "Tea"), 11, 'task is "Tea"'),
            (text.replace(run.id, "other"), 11, "not in the store"),
            (text.replace("{", '{"task": "Tea",', 1), 1, '"task" is given more than once'),
            (text.replace('"passed"', '"passed": false, "passed"'), 1, "more than once"),
            (text.replace("{", '{"note": 1,', 1), 1, "note"),
            (text[:-9], 1, "is not JSON"),
            ("[" * 100_000, 1, "is not JSON"),
        ):
            found, output = verify(changed)
            assert (found, expected in output) == (code, True), output
        Path(run.id).write_text(text.replace(run.id, "other"))
        assert "both a run and a file" in cli("verify", run.id).stderr
        Path(run.id).unlink()

    def health():
        first, second = cli("health").stdout.split("\n\n")
        assert "100.0% (1 of 1 checked run)" in first
        for expected in ("Verified -", "Tool errors -", "Cost - Unpriced 1 run"):
            assert expected in " ".join(second.split())
        for args, counts in {
            ("--by", ""): [2],
            ("--label", "team=a", "--period", "week"): [1],
            ("--model", MODEL, "--since", "1h"): [1],
            ("--agent", "plain"): [1],
            ("--since", "2999-01-01"): [],
        }.items():
            assert [group["runs"] for group in json.loads(cli("health", *args, "--json").stdout)] == counts

    def records():
        assert "to review the work" in cli("show", run.id).stdout
        assert "\nreview " in cli("watch", run.id).stdout
        assert cli("verify", run.id).stdout.startswith("Record verified")
        with closing(sqlite3.connect(store_url.removeprefix("sqlite:///"))) as database, database:
            database.execute(f"DELETE FROM {entries.name} WHERE seq = 3")
        ran = cli("verify", run.id, "--json")
        assert (ran.exit_code, json.loads(ran.stdout)["seq"]) == (11, 3)
        ran = cli("receipt", run.id)
        assert (ran.exit_code, ran.stdout) == (11, "")

    for part in (receipts, health, records):
        await asyncio.to_thread(part)


@pytest.mark.parametrize(
    ("args", "code", "expected"),
    [
        (("verify", "gone.json"), 1, "no file or run"),
        (("verify", "x" * 5000), 1, "no file or run"),
        (("receipt", "gone"), 1, "no run"),
        (("health",), 0, "No run has ended yet"),
        (("health", "--by", "day"), 2, "--period"),
        *(
            (("health", "--since", when), 1, "YYYY-MM-DD")
            for when in ("2027", "-1d", "01/02/2027", "999999999d")
        ),
    ],
)
def test_an_empty_store_and_bad_input_get_plain_answers(args, code, expected, cli):
    ran = cli(*args)
    assert (ran.exit_code, expected in ran.output) == (code, True)


@pytest.mark.parametrize("text", ["7d", "2030-01-01", "2030-01-01T02:00+02:00", "2030-01-01T00:00Z"])
def test_since_is_a_duration_or_a_time_in_utc(text):
    assert read_since(text, datetime(2030, 1, 8, tzinfo=UTC)) == datetime(2030, 1, 1, tzinfo=UTC)


def test_health_fits_80_columns_with_every_figure_large(capsys):
    figures = {name: 10**7 for name, field in Health.model_fields.items() if field.is_required()}
    counts = {"outcomes": dict.fromkeys(OUTCOMES, 10**6), "guards": dict.fromkeys(GUARDS, 10**6)}
    counts["stalled"] = {"Key revoked. " * 20: 10**6}
    group = Health(**figures | counts, agent="a" * 64, model="m\x1b" * 60)
    Output("stdout").lines(health_lines([group], HealthQuery()))
    text = capsys.readouterr().out
    assert max(map(len, text.splitlines())) <= 80
    assert all(f"{name.replace('_', ' ')} 1,000,000" in text for name in (*OUTCOMES, *GUARDS))
