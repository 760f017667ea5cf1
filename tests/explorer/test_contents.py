"""What a page says of a table is what the library finds."""

import json
import time
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.explorer.document import encoded
from lakehouse_assets.explorer.limits import Limits
from lakehouse_assets.explorer.table.summary import describe_table
from lakehouse_assets.storage import clock
from tests.explorer.pages import (
    commit_file,
    crowded,
    data_of,
    expired,
    explored,
    orders,
    write_commit,
)


def log_of(table):
    return Catalog("unused").named_or_at(table.uri)


def assert_agrees_with_snapshots(page, table):
    for entry in page["versions"]:
        at = entry["version"]
        snapshot = load_snapshot(log_of(table), at)
        live = [f for f in page["files"] if f["start"] <= at and (f["end"] or at + 1) > at]
        assert sorted((f["path"], f.get("hidden", 0)) for f in live) == sorted(
            (f.path, f.dead_rows) for f in snapshot.files
        )
        size = sum(file.size for file in snapshot.files)
        assert (entry["rows"], entry["files"], entry["size"]) == (snapshot.rows, len(live), size)
        columns = page["definitions"][entry["definition"]]["columns"]
        assert [column["name"] for column in columns] == list(snapshot.metadata.columns)


def readable(table):
    def can_be_read(version):
        try:
            table.scan(version=version).collect()
        except lh.LakehouseError:
            return False
        return True

    return list(filter(can_be_read, range(table.version + 1)))


def each_of(runs):
    return [version for first, last in runs for version in range(first, last + 1)]


def stored(table):
    return {str(it.relative_to(table.uri)) for it in Path(table.uri).rglob("*") if it.is_file()}


def test_each_version_has_its_files_rows_and_changes(lake):
    table = orders(lake)
    table.restore(1)
    page = explored(table)
    assert_agrees_with_snapshots(page, table)
    versions = page["versions"]
    assert [versions[2]["commit"][it] for it in ("added", "removed", "marked")] == [0, 0, 1]
    assert [row[0] for row in versions[2]["sample"]["rows"]] == ["1", "3", "4", "5"]
    assert versions[3]["redefined"] == [["schema", "Column coupon (string) was added."]]
    assert versions[4]["changes"]["rows"] == [
        ["update_preimage", "4", "paid", None],
        ["update_postimage", "4", "sent", None],
    ]
    assert "changes" not in versions[5]
    lines = [line for _, line in versions[4]["log"]["lines"]]
    assert lines == commit_file(table, 4).read_text().splitlines()


def test_every_table_of_other_engines_is_shown_as_the_library_reads_it(lake, corpus):
    for folder in sorted((corpus / "delta").iterdir()):
        table = lake.table(folder / "table")
        page = explored(table)
        assert_agrees_with_snapshots(page, table)
        rows = json.loads((folder / "expected.json").read_text())["rows"]
        assert len(page["versions"][-1]["sample"]["rows"]) == min(rows, 20), folder.name
        # A vacuum is refused where a write would be.
        assert '"fault"' not in encoded(page | {"vacuums": []}), folder.name


def test_rows_that_a_rewrite_only_copied_are_no_change(lake):
    table = lake.create("plain", pl.DataFrame({"id": [1, 2, 3], "n": [0, 0, 0]}))
    table.update(pl.col("id") == 2, set={"n": 7})
    changes = explored(table)["versions"][1]["changes"]
    assert changes["rows"] == [["delete", "2", "0"], ["insert", "2", "7"]]


def test_file_that_is_only_described_again_is_not_said_to_be_added(lake):
    table = lake.create("plain", pl.DataFrame({"id": [1]}))
    write_commit(table, 1, load_snapshot(log_of(table)).files[0].added(changes_data=False))
    page = explored(table)
    assert [page["versions"][1]["commit"][it] for it in ("added", "restated")] == [0, 1]
    assert_agrees_with_snapshots(page, table)


def test_values_keep_every_digit(lake):
    amount = Decimal("12345678901234567890123456.789012")
    rows = pl.DataFrame({"n": [2**63 - 1], "amount": [amount], "list": [[-(2**63), None]]})
    sample = explored(lake.create("wide", rows))["versions"][0]["sample"]
    assert sample["rows"] == [[str(2**63 - 1), str(amount), f"[{-(2**63)}, null]"]]


def test_rename_and_upgrade_are_told_apart_from_a_new_column(lake):
    table = lake.create("t", pl.DataFrame({"a": [1]}))
    lake.sql("ALTER TABLE t SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')")
    lake.sql("ALTER TABLE t RENAME COLUMN a TO b")
    page = explored(table)
    assert ["protocol", "The feature columnMapping was added."] in page["versions"][1]["redefined"]
    assert page["versions"][2]["redefined"] == [["schema", "Column a was renamed to b."]]
    assert page["definitions"][2]["filters"] == [["b", 0]]


@pytest.mark.parametrize(("plan", "retain"), [(0, None), (1, timedelta(0))])
def test_vacuum_deletes_what_the_page_said_and_leaves_what_it_said(lake, plan, retain):
    with clock.using(lambda: time.time() - 10 * 86_400):
        table = orders(lake)
    table.overwrite(pl.DataFrame({"id": [9], "status": ["new"]}))
    said, before = explored(table)["vacuums"][plan], stored(table)
    table.vacuum(retain=retain, force=True)
    assert {path for path, *_ in said["files"]} == before - stored(table)
    assert each_of(said["readable"]) == readable(table) == [5, 6][plan:]
    after = explored(table)
    assert after["readable"] == said["readable"]
    assert "sample" not in after["versions"][2]
    assert after["versions"][2]["changes"] == {"isVacuumed": True}


def test_consumer_stands_where_it_has_read_to(lake):
    table = lake.create("crm.people", pl.DataFrame({"id": [1]}))
    first = lh.silver(lh.external("crm.people"), name="first")(lambda rows: rows)
    second = lh.gold(first, name="second")(lambda rows: rows)
    lake.refresh(second)

    def consumers():
        found = explored(lake.table(first))["consumers"]["each"]
        return [(it["name"], it["version"], it["standing"]) for it in found]

    assert consumers() == [("gold.second", 0, "current")]
    table.append(pl.DataFrame({"id": [2]}))
    lake.refresh(first)
    assert consumers() == [("gold.second", 0, "behind")]
    assert "gold.second" in explored(lake.table(first))["vacuums"][1]["holds"][0]


def test_history_starts_at_the_checkpoint_once_commits_have_expired(lake):
    table = expired(lake)
    page = explored(table)
    assert (page["oldest"], page["readable"]) == (10, [[10, 11]])
    assert [file["start"] for file in page["files"]] == [9] * 10 + [10, 11]
    assert_agrees_with_snapshots(page, table)
    commit_file(table, 10).unlink()
    page = explored(table)
    assert "commit" not in page["versions"][0]
    assert_agrees_with_snapshots(page, table)


def test_damaged_commit_before_a_checkpoint_costs_only_the_versions_before_it(lake):
    table = expired(lake)
    for version in range(10):
        commit_file(table, version).write_text("{")
    page = explored(table)
    assert (page["oldest"], len(page["versions"])) == (10, 2)
    assert "not valid JSON" in page["damage"]


def test_log_is_shown_where_a_column_cannot_be_read(lake):
    table = lake.create("t", pl.DataFrame({"a": [1]}))
    action = load_snapshot(log_of(table)).metadata.action
    schema = action["schemaString"].replace("long", "variant")
    write_commit(table, 1, {"metaData": action | {"schemaString": schema}})
    latest = explored(table)["versions"][1]
    assert latest["redefined"] == [["schema", "Column a changed from long to variant."]]
    assert "variant" in latest["sample"]["fault"]


def test_table_is_cut_to_its_share_and_says_what_it_lost(lake):
    page = describe_table(log_of(crowded(lake, 10, 70)), Limits(sampled_versions=1), 60_000)
    assert len(encoded(page)) < 61_000
    assert page["versions"][-1]["files"] == 701
    assert f"{701 - len(page['files'])} of 701 files" in " ".join(page["leftOut"])
    assert page["versions"][-1]["changes"]["counts"] is None
    assert len(page["versions"][-1]["sample"]["columns"]) == 3


def test_table_that_cannot_fit_its_share_says_so(lake):
    table = lake.create("t", pl.DataFrame({"id": [1]}))
    assert "Explore it alone" in describe_table(log_of(table), Limits(), 500)["fault"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("commits", "files_each", "columns", "lost"),
    [(10_000, 1, 3, "Versions 0 to 9000"), (1, 10_000, 32, "of 10,001 files")],
)
def test_ten_thousand_commits_or_files_fit_ten_megabytes(
    lake, explore, commits, files_each, columns, lost
):
    explore(crowded(lake, commits, files_each, columns).uri, "--out", "page.html")
    assert Path("page.html").stat().st_size < 10_000_000
    page = data_of("page.html")["tables"][0]
    assert lost in " ".join(page["leftOut"])
    assert page["versions"][-1]["files"] == 10_001
