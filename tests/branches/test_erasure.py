"""An erasure on the original reaches its branches and its clones."""

import time
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from tests.branches.pipeline import TYPES, contents, deliver, holding, modes, pipeline, row, squeeze
from tests.tables import files_under, land, rows_of

pytestmark = pytest.mark.slow
THEIRS, EMAIL = pl.col("id") == 7, "user7@example.com"


def without_them(folder):
    """Take the rows out of the landed files, for a fresh build."""
    for path in files_under(folder / "landing"):
        lines = path.read_text().splitlines(keepends=True)
        path.write_text("".join(it for it in lines if EMAIL not in it))


def test_every_branch_loses_the_rows_and_stays_incremental(lake, built, tmp_path, fresh):
    first = lake.branch("a")
    deliver(tmp_path, "3", [row(7, 3, 5), row(8, 3, 5)])
    first.refresh(built.orders)
    second = first.branch("b")
    lake.refresh(built.all)
    squeeze(lake, built)

    counted = lake.erase(built.all, where=THEIRS, dry_run=True)
    assert counted.branches["a"]["bronze.raw"] == 3
    assert holding(tmp_path / "lake/_branches", EMAIL)
    done = lake.erase(built.all, where=THEIRS)
    assert (done.rows["bronze.raw"], done.branches["a"]["bronze.raw"], done.warnings) == (3, 3, [])
    assert holding(tmp_path / "lake", EMAIL) == []

    squeeze(lake, built)
    deliver(tmp_path, "4", [row(9, 4, 1)])
    for each in (first, second):
        assert set(modes(each.refresh(built.all)).values()) == {"incremental"}
    without_them(tmp_path)
    assert contents(first, built) == contents(second, built) == fresh(built)


def test_tables_that_a_branch_changed_or_added_lose_the_rows(lake, built, tmp_path, fresh):
    changed, branch = pipeline(factor=2, least=11), lake.branch("a")

    @lh.gold(changed.history)
    def contacts(history):
        return history.select(contact="email").unique()

    branch.refresh(changed.all, contacts, reset=[changed.orders])
    branch.sql("CREATE TABLE s.copy AS SELECT * FROM silver.log")
    branch.sql("CREATE MATERIALIZED VIEW s.names AS SELECT email FROM silver.latest")
    done = lake.erase(built.all, where=THEIRS)
    assert holding(tmp_path / "lake", EMAIL) == []
    assert rows_of(branch, changed.orders) == []
    assert (len(rows_of(branch, "s.copy")), len(rows_of(branch, "s.names"))) == (42, 41)
    assert any("gold.contacts" in it and "was emptied" in it for it in done.warnings)

    again = ("silver.orders", "gold.totals", "gold.contacts")
    assert modes(branch.refresh(changed.all, contacts)) == dict.fromkeys(again, "rebuild")
    assert len(rows_of(branch, contacts)) == 41
    without_them(tmp_path)
    assert contents(branch, changed) == fresh(changed)


def test_values_that_a_branchs_function_altered_go_too(lake, tmp_path):
    raw = pipeline().raw
    loud = lh.gold(raw, name="loud")(lambda raw: raw.select(pl.col("email").str.to_uppercase()))
    deliver(tmp_path, "1", [row(1, 1), row(7, 1)])
    lake.refresh(raw)
    branch = lake.branch("a")
    branch.refresh(loud)
    assert holding(tmp_path / "lake", EMAIL.upper())
    lake.erase(raw, where=pl.col("email") == EMAIL)
    assert holding(tmp_path / "lake", EMAIL.upper()) == []
    branch.refresh(loud)
    assert rows_of(branch, loud) == [("USER1@EXAMPLE.COM",)]


def test_a_branch_with_another_landing_folder_gets_no_file_of_the_originals(lake, built, tmp_path):
    root = Path(lake.branch("a").table(built.raw).uri).parents[1]
    branch = lh.Lakehouse(root, tmp_path / "own/landing")
    deliver(tmp_path / "own", "3", [row(7, 3), row(60, 3)])
    branch.refresh(built.all)
    deliver(tmp_path, "3", [row(70, 3)])
    done = lake.erase(built.all, where=THEIRS)
    assert any("bronze.raw is not loaded as in this pipeline" in it for it in done.warnings)
    assert holding(tmp_path / "lake", EMAIL) == []
    branch.refresh(built.all)
    assert {it[0] for it in rows_of(branch, built.latest)} == {*range(40), 41, 50, 60} - {7}
    assert [it[0] for it in rows_of(branch, built.orders.quarantine)] == [50]


def test_a_branch_keeps_the_rows_that_the_original_would(lake, tmp_path):
    raw, parts = (
        lh.bronze(name, lh.Files(f"{name}/*.csv", schema={"id": pl.Int64}))
        for name in ("orders", "parts")
    )

    def listed(rows):
        return lh.gold(parts, name="listed")(lambda parts: parts.select("id").filter(rows))

    deliver(tmp_path, "1", [row(7, 1), row(8, 1)])
    land(tmp_path, "parts/1.csv", "id\n7\n8\n")
    lake.refresh(raw, listed(pl.lit(True)))
    lake.create("s.shelves", pl.DataFrame({"id": [7]}))
    branch = lake.branch("a")
    branch.refresh(listed(pl.col("id") < 8))
    branch.sql("""
        INSERT INTO s.shelves VALUES (8);
        CREATE TABLE s.spare DEEP CLONE s.shelves;
        CREATE TABLE s.floors AS SELECT 7 AS id;
        CREATE TABLE s.mail AS SELECT id AS who, email FROM bronze.orders
    """)
    named = dict.fromkeys(("bronze.parts", "gold.listed", "s.floors"))
    named["s.mail"] = pl.col("who") == 7
    done = lake.erase(raw, listed(pl.lit(True)), where=THEIRS, tables=named)
    assert done.branches == {"a": {"bronze.orders": 1, "s.mail": 1}}
    assert holding(tmp_path / "lake", EMAIL) == []
    assert rows_of(branch, "s.shelves") == rows_of(branch, "s.spare") == [(7,), (8,)]
    assert rows_of(branch, "s.floors") == rows_of(branch, "gold.listed") == [(7,)]


def test_a_table_that_cannot_be_computed_again_starts_over_only_by_force(lake, tmp_path):
    raw = lh.bronze("raw", lh.Files("orders/*.csv", schema=TYPES), keep="1 day")
    mails = lh.silver(raw, name="mails", write=lh.Append())(lambda raw: raw.select("email"))
    deliver(tmp_path, "1", [row(1, 1), row(7, 1)])
    lake.refresh(raw)
    branch = lake.branch("a")
    branch.refresh(mails)
    with clock.using(lambda: time.time() + 3 * 86400):
        branch.maintain(mails)
        refusal = "silver.mails is not computed as in this pipeline, so it would start over"
        assert refusal in str(lake.erase(raw, where=THEIRS, dry_run=True).warnings)
        with pytest.raises(lh.LakehouseError, match=refusal):
            lake.erase(raw, where=THEIRS)
        assert (len(rows_of(lake, raw)), len(rows_of(branch, mails))) == (1, 2)
        lake.erase(raw, where=THEIRS, force=True)
    assert holding(tmp_path / "lake", EMAIL) == []


def test_a_table_that_waits_to_start_over_is_reached_by_a_second_erasure(lake, tmp_path):
    raw = pipeline().raw
    mails = lh.gold(raw, name="mails")(lambda raw: raw.select("email"))
    deliver(tmp_path, "1", [row(1, 1), row(2, 1), row(7, 1)])
    lake.refresh(raw)
    branch = lake.branch("a")
    branch.refresh(mails)
    lake.erase(raw, where=pl.col("email") == "user1@example.com")
    lake.erase(raw, where=THEIRS)
    assert holding(tmp_path / "lake", EMAIL) == []
    branch.refresh(mails)
    assert rows_of(branch, mails) == [("user2@example.com",)]


def test_a_clone_under_another_root_loses_the_rows_in_its_branches_too(lake, tmp_path):
    raw, other = pipeline().raw, lh.Lakehouse(tmp_path / "other")
    deliver(tmp_path, "1", [row(1, 1), row(7, 1)])
    lake.refresh(raw)
    for kind in ("shallow", "deep"):
        other.sql(f"CREATE TABLE c.{kind} {kind} CLONE delta.`{lake.table(raw).uri}`")
    branch = other.branch("a")
    lake.erase(raw, where=THEIRS)
    assert holding(tmp_path / "lake", EMAIL) == holding(tmp_path / "other", EMAIL) == []
    assert len(rows_of(branch, "c.shallow")) == len(rows_of(branch, "c.deep")) == 1


def test_a_damaged_branch_is_named_and_the_erasure_finishes_without_it(lake, built, tmp_path):
    lake.branch("a")
    for path in (tmp_path / "lake/_branches").glob("*/silver/latest/_delta_log/0*"):
        path.write_text("{")
    with pytest.raises(lh.LakehouseError, match=r'branch "a".*drop'):
        lake.erase(built.all, where=THEIRS, force=True)
    assert EMAIL not in str(rows_of(lake, built.raw))
    lake.drop_branch("a")
    lake.erase(built.all, where=THEIRS)
    assert holding(tmp_path / "lake", EMAIL) == []


def test_clones_lose_the_rows_wherever_they_lie(lake, built, tmp_path):
    far = tmp_path / "far/away"
    lake.sql(f"""
        CREATE TABLE c.shallow SHALLOW CLONE silver.orders VERSION AS OF 0;
        CREATE TABLE c.deep DEEP CLONE c.shallow;
        CREATE TABLE delta.`{far}` SHALLOW CLONE silver.log;
        CREATE TABLE c.totals DEEP CLONE gold.totals
    """)
    branch = lake.branch("a")
    branch.sql("CREATE TABLE c.own SHALLOW CLONE silver.history")
    deliver(tmp_path, "3", [row(8, 3)])
    branch.refresh(built.log)
    lake.sql(f"CREATE TABLE c.back SHALLOW CLONE delta.`{branch.table(built.log).uri}`")
    done = lake.erase(built.all, where=THEIRS)
    assert (done.rows["c.shallow"], done.rows["c.deep"], done.rows[str(far)]) == (1, 1, 2)
    assert any(it.startswith("c.totals is a clone that lacks") for it in done.warnings)
    assert holding(tmp_path / "lake", EMAIL) == holding(far, EMAIL) == []
    squeeze(lake, built)
    lake.table("c.shallow").vacuum(timedelta(0), force=True)
    for each in (lake, branch):
        assert len(rows_of(each, "c.shallow")) == len(rows_of(each, "c.deep")) == 39
    assert len(rows_of(lake, far)) == len(rows_of(branch, "c.own")) == 42
    assert len(rows_of(lake, "c.back")) == 43
    with pytest.raises(lh.LakehouseError, match=r"a shallow clone of silver\.log at .*back"):
        lake.drop_branch("a")


def test_a_sinks_copy_goes_from_a_branch_too_and_only_the_original_sends(lake, built, tmp_path):
    sent = []

    @lh.sink(built.orders)
    def feed(changes, batch_id):
        sent.append(changes["_change_type"].unique().to_list())

    lake.refresh(feed)
    branch = lake.branch("a")
    branch.refresh(feed)
    lake.erase(built.all, feed, where=THEIRS)
    assert sent == [["insert"], ["delete"]]
    assert holding(tmp_path / "lake", EMAIL) == []
    assert modes(branch.refresh(built.all, feed)) == {}
