"""Left-out values through changed options, columns and types, and an erasure."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.refresh.streaming.modes.mirrors import LEFT_OUT, OP, V, mirror, row, slow
from tests.tables import rows_of


@slow
def test_a_change_of_ignore_nulls_needs_a_reset(lake, send):
    send(("c", 1, row("a")), ("u", 2, row(None)))
    lake.refresh(mirror())
    with pytest.raises(lh.RefreshError, match="ignore_nulls from False to True"):
        lake.refresh(table := mirror(ignore_nulls=True))
    lake.refresh(table, reset=[table])
    assert rows_of(lake, "silver.t") == [(1, "a", "1")]


@slow
@pytest.mark.parametrize("mode", [lh.Upsert, lh.Scd2])
def test_a_late_event_gives_its_value_under_the_columns_new_name(lake, send, mode):
    send(("t", 1), ("c", 2, row("a")), ("u", 5, row(LEFT_OUT, "5")))
    lake.refresh(mirror(mode=mode, truncate_when=OP == "t"))
    lake.sql("ALTER TABLE silver.t SET TBLPROPERTIES ('delta.columnMapping.mode' = 'name')")
    lake.sql("ALTER TABLE silver.t RENAME COLUMN v TO w")
    send(("u", 3, row("b")), ("c", 0, row("gone", key=2)))
    lake.refresh(mirror(lambda it: it.rename({"v": "w"}), mode=mode, truncate_when=OP == "t"))
    rows = lake.table("silver.t").scan().collect()
    rows = rows.filter(pl.col("valid_to").is_null()) if mode is lh.Scd2 else rows
    assert rows.select("id", "w", "n").rows() == [(1, "b", "5")]


@slow
@pytest.mark.parametrize("mode", [lh.Upsert, lh.Scd2])
@pytest.mark.parametrize("where", [pl.col("id") == 777001, V == "secret"])
def test_an_erasure_reaches_inherited_values(lake, send, tmp_path, mode, where):
    table = mirror(mode=mode)
    for key, value in (777001, "secret"), (2, "other"):
        send(("c", 1, row(value, key=key)), ("u", 5, row(LEFT_OUT, "5", key)))
    lake.refresh(table)
    lake.erase(table, where=where)
    send(("u", 3, row("late", key=2)))
    lake.refresh(table)
    assert {it[:3] for it in rows_of(lake, "silver.t") if it[2] == "5"} == {(2, "late", "5")}
    for path in (tmp_path / "lake/silver").rglob("*.parquet"):
        held = str(pl.read_parquet(path).rows())
        assert "secret" not in held
        assert "777001" not in held or where.meta.root_names() == ["v"]
    lake.verify(table)


@slow
def test_a_function_that_fails_on_a_placeholder_allows_new_columns_and_erasure(lake, send):
    table = mirror(lambda it: it.with_columns(V.str.json_decode(pl.List(pl.Int64))))
    for key in 1, 2:
        send(("c", 1, row("[5]", key=key)), ("u", 2, row(LEFT_OUT, "2", key)))
    lake.refresh(table)
    send(("u", 3, row(LEFT_OUT, "3") | {"more": "m"}))
    lake.refresh(table)
    lake.erase(table, where=pl.col("id") == 2)
    assert rows_of(lake, "silver.t") == [(1, [5], "3", "m")]


@slow
def test_a_function_that_fails_on_a_placeholder_allows_another_type_in_bronze(lake, send):
    def table(**types):
        decoded = V.str.json_decode(pl.List(pl.Int64))
        return mirror(lambda it: it.with_columns(decoded, pl.col("n").cast(int)), types=types)

    send(("c", 1, row("[5]")), ("u", 2, row(LEFT_OUT, "2")))
    lake.refresh(table())
    lake.refresh(table(n=pl.Int64))
    assert rows_of(lake, "silver.t") == [(1, [5], 2)]
