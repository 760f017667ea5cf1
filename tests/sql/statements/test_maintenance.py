from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from tests.tables import actions, bag, by_delta_rs, rows_of

UNCHECKED = "SET spark.databricks.delta.retentionDurationCheck.enabled = false"


def partitions(table):
    return {add["partitionValues"]["p"] for add in actions(table, "add")}


def test_restore_goes_to_a_version_or_a_time(lake):
    start = datetime(2026, 1, 22, tzinfo=UTC)
    for day, statement in enumerate(["CREATE TABLE t AS SELECT 0 AS n", "UPDATE t SET n = 1"]):
        with clock.using((start + timedelta(day)).timestamp):
            lake.sql(statement)
    found = lake.sql("RESTORE TABLE t TO TIMESTAMP AS OF '2026-01-22 12:00:00'").row(0, named=True)
    assert (found["version"], found["num_restored_files"], rows_of(lake, "t")) == (2, 1, [(0,)])
    lake.sql("RESTORE t VERSION AS OF :v", {"v": 1})
    assert rows_of(lake, "t") == [(1,)]
    with pytest.raises(lh.LakehouseError, match="no version 9"):
        lake.sql("RESTORE TABLE t TO VERSION AS OF 9")


def test_optimize_and_purge_keep_to_the_partitions_that_where_picks(lake):
    lake.sql(
        "CREATE TABLE t (id INT, p STRING) PARTITIONED BY (p) "
        "TBLPROPERTIES (delta.enableDeletionVectors = true)"
    )
    for n in range(2):
        lake.sql(f"INSERT INTO t VALUES ({n}, 'a'), ({n}, 'b'), ({n}, 'c'), ({n}, NULL)")
    table = lake.table("t")
    found = lake.sql("OPTIMIZE t WHERE p = 'a'")["metrics"].item()
    assert (found["numFilesRemoved"], found["numFilesAdded"], partitions(table)) == (2, 1, {"a"})
    lake.sql("OPTIMIZE t WHERE nvl(upper(p), 'B') = 'B' ZORDER BY id")
    assert partitions(table) == {"b", None}
    assert lake.sql("OPTIMIZE t WHERE p LIKE 'z%'")["version"].item() == 4
    lake.sql("DELETE FROM t WHERE id = 0; REORG TABLE t WHERE p > 'a' APPLY (PURGE)")
    assert partitions(table) == {"b"}
    assert bag(by_delta_rs(table)) == bag((1, p) for p in ("a", "b", "c", None))
    with pytest.raises(lh.LakehouseError, match=r"only partition columns \(p\)"):
        lake.sql("OPTIMIZE t WHERE p = 'a' AND id = 1")


def test_short_retention_needs_the_setting_and_only_in_its_own_session(lake, tmp_path):
    lake.sql("CREATE TABLE t AS SELECT 0 AS n; UPDATE t SET n = 1")
    lh.Lakehouse(tmp_path / "lake").sql(UNCHECKED)
    assert lake.sql("VACUUM t; VACUUM t RETAIN 168 HOURS").is_empty()
    with pytest.raises(lh.LakehouseError, match=UNCHECKED):
        lake.sql("VACUUM t RETAIN 167.5 HOURS")
    dead = Path(lake.sql(f"{UNCHECKED}; VACUUM t RETAIN 0 HOURS DRY RUN")["path"].item())
    assert dead.exists()
    lake.sql(f"VACUUM '{lake.table('t').uri}' RETAIN 0 HOURS")
    assert not dead.exists()
    assert lake.sql(f"DESCRIBE HISTORY '{dead.parent}'")["version"].to_list() == [1, 0]
    with pytest.raises(lh.LakehouseError, match="below 7 days"):
        lake.sql("RESET; VACUUM t RETAIN 0 HOURS")


def test_vacuum_names_the_consumer_that_holds_it_back(lake, caplog):
    lake.sql("CREATE TABLE t AS SELECT 0 AS n")
    first = lh.silver(lh.external("default.t"), name="first")(lambda rows: rows)
    lake.refresh(lh.gold(first, name="second")(lambda rows: rows))
    lake.sql("UPDATE t SET n = 1")
    lake.refresh(first)
    lake.sql(f"{UNCHECKED}; VACUUM silver.first RETAIN 0 HOURS")
    assert "gold.second has not read version 1" in caplog.text
