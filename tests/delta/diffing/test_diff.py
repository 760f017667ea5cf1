"""`branch.diff`, against a plain comparison."""

import random
from collections import Counter
from datetime import date
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import lakehouse_assets as lh
from tests import tiny_limits
from tests.tables import bag

NAME, NAN = "silver.t", float("nan")
VECTORS = {"delta.enableDeletionVectors": "true"}


def diffed(branch, name=NAME):
    return bag(branch.diff(name))


def compared(branch, lake, name=NAME):
    new, old = (bag(it.table(name).scan()) for it in (branch, lake))
    sides = {"added": new - old, "removed": old - new}
    return Counter({(*row, side): n for side, rows in sides.items() for row, n in rows.items()})


def awkward(chance, count):
    def column(values, dtype):
        return pl.Series([chance.choice([*values, None]) for _ in range(count)], dtype=dtype)

    entries = pl.List(pl.Struct({"key": pl.String, "value": pl.Int64}))
    return pl.DataFrame(
        {
            "n": column(range(6), pl.Int64),
            "x": column([NAN, 1.5], pl.Float64),
            "xs": column([[], [NAN, None]], pl.List(pl.Float64)),
            "s": column([{"a": None}, {"a": b"1"}], pl.Struct({"a": pl.Binary})),
            "m": column([[{"key": "k", "value": 1}]], entries).cast(pl.Map(pl.String, pl.Int64)),
        }
    )


@pytest.mark.slow
@pytest.mark.parametrize("properties", [{}, VECTORS])
def test_it_equals_a_plain_comparison_whatever_either_side_does(lake, properties):
    chance = random.Random(len(properties))
    lake.create(NAME, awkward(chance, 150), properties=properties).delete(pl.col("n") == 0)
    lake.table(NAME).append(awkward(chance, 20))
    branch = lake.branch("b")
    changes = [
        lambda table: table.append(awkward(chance, 9)),
        lambda table: table.delete((pl.col("n") == chance.randrange(6)) & pl.col("x").is_nan()),
        lambda table: table.update(pl.col("xs").list.len() == 0, {"n": pl.col("n") % 3}),
        lambda table: table.optimize(),
    ]
    for number in range(8):
        changes[number // 2]((lake, branch)[number % 2].table(NAME))
        changes[chance.randrange(3)](branch.table(NAME))
        with tiny_limits.forced() if number % 4 == 3 else pl.Config():
            assert diffed(branch) == compared(branch, lake)


def test_of_shared_files_only_the_rows_that_one_side_deleted_are_read(lake):
    table = lake.create(NAME, pl.DataFrame({"n": [1, 2]}), properties=VECTORS)
    [untouched] = Path(table.uri).glob("*.parquet")
    table.append(pl.DataFrame({"n": [3, 4, 5, 5, 6]}))
    table.delete(pl.col("n") == 6)
    branch = lake.branch("b")
    table.delete(pl.col("n") == 3)
    branch.table(NAME).delete(pl.col("n") == 5)
    untouched.write_bytes(b"")
    assert diffed(branch) == {(3, "added"): 1, (5, "removed"): 2}


def test_a_compaction_on_either_side_is_no_difference(lake):
    lake.create(NAME, awkward(random.Random(1), 9)).append(awkward(random.Random(2), 9))
    branch = lake.branch("b")
    for side in (lake, branch):
        side.table(NAME).optimize()
        assert branch.diff(NAME).collect().shape == (0, 6)


def test_a_column_that_one_side_lacks_is_null_there(lake):
    rows = pl.DataFrame({"n": [1, 2], "old": ["a", None]})
    lake.create(NAME, rows, properties={"delta.columnMapping.mode": "name"})
    branch = lake.branch("b")
    branch.sql(f"ALTER TABLE {NAME} ADD COLUMN new STRING")
    assert diffed(branch) == {}
    branch.sql(f"ALTER TABLE {NAME} DROP COLUMN old")
    assert branch.diff(NAME).collect_schema().names() == ["n", "new", "old", "_difference"]
    assert diffed(branch) == {(1, None, "a", "removed"): 1, (1, None, None, "added"): 1}
    branch.sql(f"ALTER TABLE {NAME} ADD COLUMN old STRING")
    assert diffed(branch) == {(1, None, "a", "removed"): 1, (1, None, None, "added"): 1}


@pytest.mark.parametrize(
    ("old", "new", "removed", "added"),
    [
        (pl.Series([1, 2], dtype=pl.Int8), [1, 300], 2, 300),
        ([1, 2], [1.0, 2.5], 2.0, 2.5),
        ([2**53 + 1], [float(2**53)], 2**53 + 1, 2**53),
        ([0.1, 0.125], [Decimal("0.10"), Decimal("0.12")], 0.125, 0.12),
        ([date(2026, 1, 2)] * 2, ["2026-01-02", "x"], "2026-01-02", "x"),
        ([{"a": 1}, {"a": 2}], [{"b": None, "a": 1}, {"b": 3, "a": 2}], (None, 2), (3, 2)),
        ([[1], [2]], ["[1]", "2"], "[2]", "2"),
    ],
)
def test_a_retyped_column_differs_only_where_its_values_do(lake, old, new, removed, added):
    lake.create(NAME, pl.DataFrame({"v": old}))
    branch = lake.branch("b")
    branch.sql(f"DROP TABLE {NAME}")
    branch.create(NAME, pl.DataFrame({"v": new}))
    rows = branch.diff(NAME).collect().rows()
    found = {side: tuple(it.values()) if isinstance(it, dict) else it for it, side in rows}
    assert (len(rows), found) == (2, {"removed": removed, "added": added})


def test_a_table_on_one_side_only_differs_in_all_its_rows(lake):
    lake.create(NAME, pl.DataFrame({"n": [1]}))
    branch = lake.branch("b")
    branch.create("silver.ours", pl.DataFrame({"n": [1, 1]}))
    lake.create("silver.theirs", pl.DataFrame({"n": [2]}))
    assert diffed(branch, "silver.ours") == {(1, "added"): 2}
    assert diffed(branch, "silver.theirs") == {(2, "removed"): 1}
    with pytest.raises(lh.LakehouseError, match=r"silver\.none: there is no Delta table"):
        branch.diff("silver.none")
    with pytest.raises(lh.LakehouseError, match=r"lake\.branch"):
        lake.diff(NAME)


def test_rules_and_snapshots_carry_on_in_a_branch(lake):
    source = lh.external("source.rows")
    lake.create("source.rows", pl.DataFrame({"n": [1, 2]}))
    view = lh.gold(source, name="v", expect=lh.unique("n", action="warn"))(lambda rows: rows)
    lake.refresh(view)
    branch = lake.branch("b")
    assert branch.refresh(view)["gold.v"].mode == "skip"
    branch.table(source).append(pl.DataFrame({"n": [2]}))
    assert bag(branch.snapshot(view, source)["source.rows"]) == {(1,): 1, (2,): 1}
    assert branch.refresh(view, strategy="incremental")["gold.v"].checks["unique_n"].failed == 2
    assert diffed(branch, view) == {(2, "added"): 1}
    assert lake.refresh(view)["gold.v"].checks["unique_n"].passed


def test_equal_numbers_do_not_differ_where_no_type_holds_both_sides(lake):
    lake.create("s.t", pl.DataFrame({"x": [0, 10, 2**53 + 1]}))
    branch = lake.branch("b")
    branch.sql("DROP TABLE s.t")
    branch.create("s.t", pl.DataFrame({"x": [0.0, 10.0, 2.5]}))
    found = branch.diff("s.t").collect().rows()
    assert sorted(found) == [("2.5", "added"), (str(2**53 + 1), "removed")]
