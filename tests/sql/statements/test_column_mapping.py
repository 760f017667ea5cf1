"""Renaming and dropping columns."""

import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from tests.sql.statements.refusals import MAPPING, refused
from tests.tables import bag, by_delta_rs, files_under, replayed, rows_of


@pytest.fixture
def mapped(lake):
    """Its first file was written before the mapping, and all its columns have been moved about."""
    lake.sql("""
        CREATE TABLE t PARTITIONED BY (p) TBLPROPERTIES (
            delta.enableChangeDataFeed = true, delta.enableDeletionVectors = true
        )
        AS SELECT id, 'secret' AS note, 'x' AS p, struct(id AS a, 'secret' AS b) AS s FROM range(3)
    """)
    table = lake.table("t")
    before = [file for file in files_under(table.uri) if file.suffix == ".parquet"]
    for change in [
        MAPPING,
        "RENAME COLUMN id TO `order id`",
        "RENAME COLUMN p TO id",
        "RENAME COLUMN s.a TO z",
        "DROP COLUMNS (note, s.b)",
        "ADD COLUMNS (note STRING, s.b STRING)",
    ]:
        lake.sql(f"ALTER TABLE t {change}")
    assert [file for file in files_under(table.uri) if file.suffix == ".parquet"] == before
    return table


def mapped_row(number, note=None):
    return {"order id": number, "id": "x", "s": {"z": number, "b": None}, "note": note}


def test_renamed_columns_keep_their_values_and_dropped_ones_stay_gone(lake, mapped):
    expected = [mapped_row(n) for n in range(3)]
    assert mapped.scan().collect().to_dicts() == by_delta_rs(mapped).to_dicts() == expected
    assert lake.sql("SELECT count(*) FROM t WHERE note IS NULL AND id = 'x'").item() == 3
    assert lake.sql("SELECT note, s.b FROM t@v0 WHERE id = 1").rows() == [("secret", "secret")]


def test_mapped_table_takes_every_kind_of_write(lake, mapped):
    def rows(*given):
        return pl.DataFrame([mapped_row(*each) for each in given], mapped.scan().collect_schema())

    def check(*expected):
        assert bag(mapped.scan()) == bag(by_delta_rs(mapped)) == bag(rows(*expected))

    renamed = mapped.version
    mapped.append(rows((3,)))
    mapped.upsert(rows((1, "a"), (4, "b")), keys=["order id"])
    mapped.delete(pl.col("order id") == 0)
    lake.sql("UPDATE t SET note = 'c' WHERE s.z = 2; OPTIMIZE t ZORDER BY (`order id`)")
    check((1, "a"), (2, "c"), (3,), (4, "b"))
    assert replayed(mapped.changes(0), rows().columns) == bag(mapped.scan())
    mapped.restore(renamed)
    check((0,), (1,), (2,))
    # An id that a restored version never knew must not be given out again.
    lake.sql("RESTORE TABLE t TO VERSION AS OF 1; ALTER TABLE t ADD COLUMN late INT")
    fields = DeltaTable(mapped.uri).schema().fields
    assert fields[-1].metadata["delta.columnMapping.id"] == 9


def test_column_that_the_table_depends_on_stays(lake):
    lake.sql(f"""
        CREATE TABLE t (a INT, b INT, CONSTRAINT c CHECK (B > 0)) PARTITIONED BY (a);
        CREATE TABLE u (a INT, b INT) CLUSTER BY (a);
        ALTER TABLE t {MAPPING}; ALTER TABLE u {MAPPING};
        ALTER TABLE u RENAME COLUMN a TO z;
        INSERT INTO u VALUES (1, 2); OPTIMIZE u FULL
    """)
    assert lake.sql("DESCRIBE DETAIL u")["clusteringColumns"].to_list() == [["z"]]
    refused(
        lake,
        {
            "ALTER TABLE t DROP COLUMN a": "partitioned by",
            "ALTER TABLE t DROP COLUMN b": 'constraint "c"',
            "ALTER TABLE t RENAME COLUMN b TO x": 'constraint "c"',
            "ALTER TABLE t DROP CONSTRAINT c; ALTER TABLE t DROP COLUMN b": "last stored column",
            "ALTER TABLE u DROP COLUMN z": "clustered by",
            "ALTER TABLE u RENAME COLUMN z TO B": "already",
            "ALTER TABLE u UNSET TBLPROPERTIES (delta.columnMapping.mode)": "cannot be unset",
            "ALTER TABLE u SET TBLPROPERTIES (delta.columnMapping.mode = 'none')": "cannot go",
        },
    )
    lake.sql("ALTER TABLE u CLUSTER BY NONE; ALTER TABLE u DROP COLUMN z")
    assert by_delta_rs(lake.table("u")).rows() == [(2,)]


def test_pipeline_follows_its_input_through_renames_and_drops(lake):
    lake.sql("CREATE TABLE t AS SELECT id, 'a' AS k, 'b' AS other FROM range(50)")

    @lh.gold(lh.external("default.t"))
    def counts(rows):
        return rows.group_by("k").len()

    def after(statements):
        lake.sql(statements)
        mode = lake.refresh(counts, strategy="incremental")["gold.counts"].mode
        return mode, rows_of(lake, counts)

    lake.refresh(counts)
    assert after(f"ALTER TABLE t {MAPPING}") == ("skip", [("a", 50)])
    renamed = "ALTER TABLE t RENAME COLUMN id TO n; DELETE FROM t WHERE n < 10"
    assert after(renamed) == ("incremental", [("a", 40)])
    swapped = "ALTER TABLE t DROP COLUMN k; ALTER TABLE t RENAME COLUMN other TO k"
    assert after(swapped) == ("rebuild", [("b", 40)])
