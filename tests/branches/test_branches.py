"""A branch starts as the original stands, and then each goes its own way."""

import shutil
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.errors import DeclarationError, HistoryError
from tests.branches.pipeline import (
    contents,
    deliver,
    modes,
    outside_branches,
    pipeline,
    row,
    squeeze,
)
from tests.tables import bag, by_delta_rs, files_under, rows_of

slow = pytest.mark.slow
IDS = pl.DataFrame({"id": [1, 2, 3]})


def test_only_a_changed_function_is_recomputed(lake, built, tmp_path):
    lake.refresh(built.raw)  # It notes that the fixture's files were copied.
    before, held = outside_branches(tmp_path / "lake"), contents(lake, built)
    branch = lake.branch("try")
    made = files_under(tmp_path / "lake/_branches")
    assert not [
        it for it in made if it.suffix in (".parquet", ".bin") and "_delta_log" not in it.parts
    ]
    assert contents(branch, built) == held
    assert modes(branch.refresh(built.all)) == {}
    assert files_under(tmp_path / "lake/_branches") == made

    assert modes(branch.refresh(pipeline(factor=2).all)) == {"gold.totals": "rebuild"}
    assert rows_of(branch, "gold.totals") == [("north", 400, 20), ("so uth", 560, 140)]
    assert outside_branches(tmp_path / "lake") == before
    assert bag(by_delta_rs(branch.table("silver.orders"))) == held["silver.orders"]


@slow
def test_pending_changes_stay_incremental_whatever_the_original_deletes(
    lake, built, tmp_path, fresh
):
    deliver(tmp_path, "3", [row(2, 3, 90), row(7, 3, 5), row(51, 3, -4)])
    lake.refresh(built.orders, built.log)
    branch, expected = lake.branch("try"), fresh(built)
    later = [deliver(tmp_path, f"4-{at}", [row(at, at + 4, at)]) for at in range(1, 2)]
    lake.refresh(built.all)
    for at in range(12):  # Past a checkpoint, so that the log can be cleaned.
        lake.table(built.orders).update(pl.col("id") == 3, {"amount": 11 + at})
    lake.refresh(built.totals)
    reports = squeeze(lake, built)
    assert 'branch "try"' in reports["silver.orders"].held_by
    assert 'The branch "try" still reads the log' in reports["silver.orders"].reason
    for path in later:
        path.unlink()

    lagging = ("silver.history", "silver.latest", "gold.totals")
    assert modes(branch.refresh(built.all)) == dict.fromkeys(lagging, "incremental")
    assert contents(branch, built) == expected
    assert len(rows_of(branch, "silver.orders_quarantine")) == 2
    branch.verify(built.all)

    size = len(files_under(tmp_path / "lake/silver"))
    lake.drop_branch("try")
    assert not any(it.held_by for it in squeeze(lake, built).values())
    assert len(files_under(tmp_path / "lake/silver")) < size
    assert files_under(tmp_path / "lake/_branches") == []


@slow
def test_nothing_done_in_a_branch_changes_the_original(lake, built, tmp_path, fresh):
    before, branch = outside_branches(tmp_path / "lake"), lake.branch("try")
    deliver(tmp_path, "3", [row(2, 3, 90), row(7, 1, 5), row(60, 3)])
    assert set(modes(branch.refresh(built.all)).values()) == {"incremental"}
    assert contents(branch, built) == fresh(built)
    branch.table(built.orders).restore(0)
    branch.refresh(built.all, reset=[built.latest])
    squeeze(branch, built)
    assert contents(branch, built) == fresh(built)
    done = branch.erase(built.all, where=pl.col("id") == 7)
    assert "the original still has the data" in done.warnings[-1]
    branch.sql("DROP SCHEMA gold CASCADE; DROP TABLE silver.orders FORCE")
    assert outside_branches(tmp_path / "lake") == before


def test_a_branch_has_the_history_of_the_original(lake):
    table = lake.create("s.t", IDS, properties={"delta.enableChangeDataFeed": "true"})
    for at in range(11):
        table.append(pl.DataFrame({"id": [10 + at]}))
    own = lake.branch("a").table("s.t")
    table.delete(pl.col("id") > 0)
    own.delete(pl.col("id") == 1)
    assert own.history()["version"].to_list() == list(range(12, -1, -1))
    assert own.history()[1:].equals(table.history()[1:])
    for version in (0, 10, 11):
        assert bag(own.scan(version)) == bag(table.scan(version))
    assert bag(own.changes(0, 11)) == bag(table.changes(0, 11))
    assert own.scan().collect().height == 13


def test_a_table_of_the_same_name_lends_no_history(lake):
    lake.create("s.t", IDS).append(IDS)
    own = lake.branch("a").table("s.t")
    with pytest.raises(DeclarationError, match='the branch "a" shares its files'):
        lake.sql("DROP TABLE s.t")
    lake.sql("DROP TABLE s.t FORCE")
    lake.create("s.t", IDS * 2).append(IDS)
    with pytest.raises(HistoryError, match="there is no version 0"):
        own.scan(0)


def test_tables_made_or_replaced_later_stay_out_of_the_branch(lake):
    lake.create("s.t", IDS)
    lake.sql("CREATE VIEW s.v AS SELECT max(id) AS id FROM s.t; CREATE SCHEMA empty")
    branch = lake.branch("a")
    lake.sql("CREATE OR REPLACE TABLE s.t AS SELECT 9 AS id; CREATE TABLE s.later (id INT)")
    lake.table("s.t").vacuum(timedelta(0), force=True)
    branch.sql("CREATE TABLE s.own AS SELECT * FROM s.v")
    assert rows_of(branch, "s.own") == [(3,)]
    assert set(branch.sql("SHOW TABLES IN s")["tableName"]) - {"v"} == {"own", "t"}
    assert set(lake.sql("SHOW TABLES IN s")["tableName"]) - {"v"} == {"later", "t"}
    assert branch.sql("SHOW SCHEMAS").equals(lake.sql("SHOW SCHEMAS"))


def test_a_vacuum_by_path_also_keeps_what_a_branch_needs(lake, caplog):
    table = lake.create("s.t", IDS)
    branch = lake.branch("a")
    table.overwrite(IDS * 2)
    assert lake.table(Path(table.uri)).vacuum(timedelta(0), force=True) == []
    assert 'kept for the branch "a"' in caplog.text
    assert rows_of(branch, "s.t") == IDS.rows()


def test_what_lies_outside_a_branch_is_read_only(lake, tmp_path):
    inside, outside = lake.create("s.t", IDS), lake.create(tmp_path / "elsewhere", IDS)
    branch, before = lake.branch("a"), outside_branches(tmp_path)
    for table in (inside, outside):
        path = f"delta.`{table.uri}`"
        assert branch.sql(f"SELECT * FROM {path}").equals(IDS)
        for statement in ("DELETE FROM {}", "INSERT INTO {} VALUES (4)", "DROP TABLE {} FORCE"):
            with pytest.raises(DeclarationError, match=r"outside the branch|not under the root"):
                branch.sql(statement.format(path))
    with pytest.raises(DeclarationError, match="outside the branch"):
        branch.create(tmp_path / "new", IDS)

    @lh.gold(lh.external("x.far", outside.uri), lh.external("x.near", inside.uri))
    def both(far, near):
        return pl.concat([far, near])

    branch.sql("DELETE FROM s.t WHERE id > 1")
    assert branch.refresh(both)["gold.both"].warnings == ()
    assert rows_of(branch, both) == [(1,), (1,), (2,), (3,)]
    assert outside_branches(tmp_path) == before


@slow
def test_a_materialized_view_follows_the_branchs_tables(lake):
    table = lake.create("s.t", IDS, properties={"delta.enableChangeDataFeed": "true"})
    lake.sql(f"CREATE MATERIALIZED VIEW s.m AS SELECT sum(id) AS id FROM delta.`{table.uri}`")
    branch = lake.branch("a")
    branch.sql("INSERT INTO s.t VALUES (10); REFRESH MATERIALIZED VIEW s.m")
    lake.sql("REFRESH MATERIALIZED VIEW s.m")
    assert (rows_of(lake, "s.m"), rows_of(branch, "s.m")) == ([(6,)], [(16,)])


@slow
def test_a_branch_publishes_iceberg_metadata_only_in_its_own_folder(lake, tmp_path):
    from pyiceberg.table import StaticTable

    lake.create("s.t", IDS, properties={"lakehouse.iceberg": "true"})
    before, own = outside_branches(tmp_path), lake.branch("a").table("s.t")
    own.append(IDS * 2)
    published = StaticTable.from_metadata(f"{own.uri}/_iceberg").scan().to_arrow()
    assert sorted(published["id"].to_pylist()) == [1, 2, 2, 3, 4, 6]
    assert outside_branches(tmp_path) == before


@slow
def test_a_branch_of_a_branch_outlasts_both_vacuums(lake, built, tmp_path, fresh):
    first = lake.branch("a")
    deliver(tmp_path, "3", [row(2, 3, 90), row(7, 3, 5)])
    first.refresh(built.orders)
    second, expected = first.branch("b"), fresh(built)
    later = deliver(tmp_path, "4", [row(key, 4, 1) for key in range(40)])
    for each in (first, lake):
        each.refresh(built.all)
        reports = squeeze(each, built)
    assert 'branch "b" of "a"' in reports["silver.orders"].held_by
    later.unlink()
    assert set(modes(second.refresh(built.all)).values()) == {"incremental"}
    assert contents(second, built) == expected
    assert (lake.branches(), first.branches()) == (["a"], ["b"])
    with pytest.raises(DeclarationError, match='a branch of its own, "b"'):
        lake.drop_branch("a")


@slow
def test_a_root_moves_with_its_branches(lake, built, tmp_path):
    held = contents(lake, built)
    lake.branch("a")
    shutil.move(tmp_path / "lake", tmp_path / "else where")
    moved = lh.Lakehouse(tmp_path / "else where", tmp_path / "landing").branch("a")
    assert modes(moved.refresh(built.all)) == {}
    assert contents(moved, built) == held


@pytest.mark.parametrize("linked", ["s", "_branches"])
def test_a_link_that_would_hide_a_branch_from_a_vacuum_is_refused(lake, tmp_path, linked):
    lake.create("s.t", pl.DataFrame({"id": [1]}))
    (folder := tmp_path / "lake" / linked).mkdir(exist_ok=True)
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    with pytest.raises(lh.LakehouseError, match="is a link to"):
        lake.branch("x")
    assert lake.branches() == []


def test_names_are_text(lake, tmp_path):
    names = ["feature/x", "Feature/X", "feature-x", "..", "../../up", "größe", "日本", "a b", "CON"]
    for number, name in enumerate(names):
        lake.branch(name).create("s.t", pl.DataFrame({"id": [number]}))
    assert lake.branches() == sorted(names)
    assert [rows_of(lake.branch(it), "s.t") for it in names] == [[(it,)] for it in range(9)]
    assert rows_of(lake.branch("gro\u0308ße"), "s.t") == [(5,)]
    assert [it.name for it in tmp_path.iterdir()] == ["lake"]


@pytest.mark.parametrize("name", ["", " a", "a\n", "a\0", "\ud800", "x" * 256, None, 7])
def test_a_bad_name_is_refused(lake, name):
    with pytest.raises(DeclarationError, match="is not a branch's name"):
        lake.branch(name)


def test_a_dropped_branch_stays_dropped(lake):
    lake.create("s.t", IDS)
    branch = lake.branch("a")
    branch.table("s.t").append(IDS)
    lake.drop_branch("a")
    for attempt in (lambda: branch.create("s.u", IDS), lambda: branch.branch("b")):
        with pytest.raises(DeclarationError, match="has been dropped"):
            attempt()
    with pytest.raises(DeclarationError, match='There is no branch "a"'):
        lake.drop_branch("a")
    assert lake.branches() == []
    assert rows_of(lake.branch("a"), "s.t") == IDS.rows()
