import csv
import io
import json
import re
import socket
from decimal import Decimal

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.assets.deployment import rows

HEADER = "order_id,customer_id,amount,updated_at,op\n"


def by_table(result):
    return {row["table"]: row for row in json.loads(result.stdout)}


def files_under(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def land_order(project, amount="10.00"):
    order = f"5,2,{amount},2026-01-02T09:00:00Z,i\n"
    (project / ".lakehouse/landing/orders/002.csv").write_text(HEADER + order)


def test_run_makes_the_tables_and_a_second_run_writes_nothing(lakehouse, project):
    first = lakehouse("run")

    tables = project / ".lakehouse/tables"
    assert rows(lh.Lakehouse(tables), "gold.revenue") == [
        ("north", 2, Decimal("37.25")),
        ("south", 1, Decimal("35.50")),
    ]
    assert first.stdout.splitlines()[-1].split()[:5] == ["gold.revenue", "rebuild", "2", "2", "0"]
    assert "pipeline.py" in first.stderr
    before = files_under(tables)
    second = csv.DictReader(io.StringIO(lakehouse("run", "--format", "csv").stdout))
    assert [row["mode"] for row in second] == ["skip"] * 5
    assert files_under(tables) == before


def test_run_takes_tables_a_strategy_and_a_reset(lakehouse, project):
    only = by_table(lakehouse("run", "orders", "--format", "json"))
    assert list(only) == ["bronze.raw_orders", "silver.orders"]
    lakehouse("run")
    land_order(project)

    forced = by_table(lakehouse("run", "--strategy", "incremental", "--format", "json"))
    assert forced["gold.revenue"]["mode"] == "incremental"
    for command in ("plan", "run"):
        again = by_table(lakehouse(command, "--reset", "customers", "--format", "json"))
        assert again["silver.customers"]["mode"] == "rebuild"


def test_a_failed_run_prints_every_report_and_the_cause(lakehouse, project):
    (project / ".lakehouse/landing/orders/002.csv").write_text(HEADER + ",2,1.00,,i\n")

    result = lakehouse("run", "--format", "json", status=1)

    reports = by_table(result)
    assert reports["silver.orders"]["mode"] == "failed"
    assert reports["gold.revenue"]["mode"] == "blocked"
    assert reports["silver.customers"]["rows"] == 3
    assert "order_id" in result.stderr


def test_plan_shows_the_decision_and_its_grounds_and_writes_nothing(lakehouse, project):
    lakehouse("run")
    land_order(project)
    lakehouse("run", "orders")
    before = files_under(project / ".lakehouse")

    text = lakehouse("plan").stdout.split("\n\n")[-1]
    gold = by_table(lakehouse("plan", "--format", "json"))["gold.revenue"]

    assert text.startswith(f"gold.revenue: {gold['mode']}\n")
    assert "silver.orders from version 0 to 1" in text
    assert gold["operators"]
    assert all(line in text for line in [gold["reason"], *gold["operators"]])
    assert set(gold["estimates"]) == {"incremental", "rebuild"}
    assert "estimates  incremental" in text
    assert files_under(project / ".lakehouse") == before


def test_verify_shows_the_rows_that_differ(lakehouse, project):
    lakehouse("run")
    assert "gold.revenue" in lakehouse("verify").stdout
    gold = lh.Lakehouse(project / ".lakehouse/tables").table("gold.revenue")
    gold.append(gold.scan().head(1).with_columns(region=pl.lit("Atlantis")).collect())

    assert "Atlantis" in lakehouse("verify", status=1).stdout
    [row] = by_table(lakehouse("verify", "--format", "json", status=1))["gold.revenue"][
        "differences"
    ]
    assert row["region"] == "Atlantis"


def test_options_win_over_variables_and_variables_over_defaults(lakehouse, project, monkeypatch):
    (project / ".lakehouse/landing").rename(project / "inbox")
    monkeypatch.setenv("LAKEHOUSE_LANDING", "inbox")
    monkeypatch.setenv("LAKEHOUSE_ROOT", "by_variable")

    lakehouse("run", "raw_orders", "--root", "by_option")

    assert (project / "by_option/bronze/raw_orders/_delta_log").is_dir()
    assert not (project / "by_variable").exists()


def test_without_a_pipeline_it_is_the_shop_and_says_what_is_awaited(lakehouse):
    reports = by_table(lakehouse("run", "--format", "json"))
    assert "orders/*.csv" in reports["bronze.raw_orders"]["reason"]
    assert reports["gold.daily_revenue"]["mode"] == "skip"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "revenu"], "no table revenu. The nearest are gold.revenue"),
        (["plan", "--reset", "nothing"], "no table nothing"),
        (["run", "-f", "absent.py"], "absent.py is not a Python file"),
        (["run", "--root", "README.md"], "README.md"),
        (["init", "."], "pipeline.py exists already"),
    ],
)
def test_a_mistake_is_a_message(lakehouse, project, arguments, message):
    assert message in lakehouse(*arguments, status=1).stderr


def test_dev_says_when_its_port_is_taken(lakehouse, monkeypatch):
    for variable in ("LAKEHOUSE_ROOT", "LAKEHOUSE_LANDING"):
        monkeypatch.setenv(variable, "")  # So that what `dev` sets is undone.
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in lakehouse("dev", "--port", taken.getsockname()[1], status=1).stderr


def test_init_keeps_the_files_that_are_there(lakehouse, tmp_path):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/README.md").write_text("Mine.")

    written = lakehouse("init", "mine", "--landing", "inbox")

    assert (tmp_path / "mine/README.md").read_text() == "Mine."
    assert "README.md" not in written.stdout
    assert (tmp_path / "mine/inbox/orders/001.csv").is_file()
    assert "cd mine && lakehouse run --landing inbox" in written.stderr


def test_the_new_projects_readme_works(lakehouse, project, capsys):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (project / "README.md").read_text(), re.DOTALL))
    (project / ".lakehouse/landing/orders/002.csv").write_text(blocks["csv"])
    lakehouse("run")
    exec(blocks["python"], {})
    assert "45.50" in capsys.readouterr().out
