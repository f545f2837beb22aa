"""What a cap accepts, and when its period begins."""

from datetime import date, datetime

import pytest

from outlast import Agent, Cap, InvalidInput
from outlast.cli.agents.agent_file import read_team


@pytest.mark.parametrize(("period", "day"), [("day", 14), ("week", 11), ("month", 1)])
def test_a_period_follows_the_calendar_in_utc(period, day):
    now = datetime.fromisoformat("2026-05-15T01:00+02:00")
    assert Cap("tenant", 1, period).allowing(1).first_day(now) == date(2026, 5, day)


@pytest.mark.parametrize("given", [("", 1), ("t", -1), ("t", "5"), ("t", True), ("t", len, "year")])
def test_a_cap_that_makes_no_sense_is_refused(given):
    with pytest.raises(InvalidInput, match="The cap on"):
        Cap(*given)


def test_caps_must_be_caps():
    with pytest.raises(InvalidInput, match="list of Caps"):
        Agent("a", model="openai:gpt-4o", caps=[{"label": "tenant", "usd": 5}])


def test_an_agent_file_has_caps(tmp_path):
    (file := tmp_path / "a.toml").write_text('model = "openai:gpt-4o"\n[[caps]]\nlabel = "tenant"\nusd = 5')
    assert read_team(file, tmp_path, {}).agents[0].caps == (Cap("tenant", usd=5),)
    file.write_text(file.read_text().replace("[[caps]]", "[caps]"))
    with pytest.raises(InvalidInput, match=r"each cap as \[\[caps]]"):
        read_team(file, tmp_path, {})
