import json
import re
from pathlib import Path

import pytest
from click.testing import CliRunner

from lakehouse_assets.cli.commands.maintain import maintain
from lakehouse_assets.shop import bronze
from lakehouse_assets.shop.delivery import deliver


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(maintain, ["--root", "lake", *arguments])


def test_it_says_what_it_would_do_and_then_does_it(command, lake, tmp_path):
    for _ in range(8):
        deliver(tmp_path / "landing", scale=0.01)
        lake.refresh(bronze.raw_orders)

    lines = command("--dry-run").stdout.splitlines()

    assert "to delete" in lines[0]
    assert lines[-1].split()[1:3] == ["none", "It"]
    (line,) = (line for line in lines if line.startswith("bronze.raw_orders"))
    assert line.split()[1:3] == ["compact", "8"]
    assert lake.table("bronze.raw_orders").version == 7
    result = command("raw_orders", "--retain", "0 hours", "--force", "--format", "json")
    (record,) = json.loads(result.stdout)
    assert (record["actions"], record["files_after"]) == (["compact", "vacuum"], 1)


@pytest.mark.parametrize(
    ("retain", "message"),
    [("soon", "no length of time"), ("-1 days", "no length of time"), ("1 day", "below 7 days")],
)
def test_a_wrong_retention_is_a_message(command, retain, message):
    result = command(f"--retain={retain}")
    assert result.exit_code
    assert message in result.stderr


def test_the_manuals_example_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    manual = (Path(__file__).parents[2] / "docs/guides/maintenance.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    exec(example, {})
