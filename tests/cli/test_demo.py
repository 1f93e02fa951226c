import json
import subprocess

import pytest
from typer.testing import CliRunner

from playcast.cli import demo_game
from playcast.cli.main import app


def check(output):
    assert "The live page is at http://127.0.0.1:" in output
    assert "Drift raised: Since 2025-12-15, round events per active player fell" in output
    assert "Drift cleared" in output
    kinds = {json.loads(line)["kind"] for line in output.splitlines() if line.startswith("{")}
    assert {"churn", "crm"} <= kinds
    return kinds


def test_a_smaller_demo_streams_scores_finds_its_fault_and_ends(monkeypatch):
    monkeypatch.setattr(demo_game, "PLAYERS", 1000)
    monkeypatch.setattr(demo_game, "SECONDS_A_DAY", 0)
    result = CliRunner().invoke(app, ["demo", "--port", "0"], catch_exceptions=False)
    check(result.output)


@pytest.mark.soak
def test_the_whole_demo_ends_by_itself_away_from_a_terminal(playcast):
    assert "ltv" in check(playcast("demo", stdin=subprocess.DEVNULL).stdout)
