"""Streaming tables on a Polars whose plans we cannot read, or misread."""

from datetime import datetime

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.ivm.drift import KINDS, drifted, flipped
from tests.tables import rows_of

SOURCE, NAMES = lh.external("s.a"), lh.external("s.names")
UNREAD = "another encoding"
v = pl.col("v")
slow = pytest.mark.slow


def frame(*rows):
    return pl.DataFrame(rows, {"id": pl.Int64, "v": pl.Int64}, orient="row")


def table(function, write=None, *lookups, name="t", source=SOURCE, **options):
    return lh.silver(source, *lookups, name=name, write=write or lh.Append(), **options)(function)


@pytest.mark.parametrize("kind", [pytest.param(it, marks=[slow] * (it != UNREAD)) for it in KINDS])
def test_table_carries_on_through_an_upgrade_and_back(lake, kind):
    write = lh.Upsert("id", delete_when=pl.any_horizontal(pl.all() < 0))
    declared = table(
        lambda rows: rows.filter(v != 7).select("id", v * 2), write, expect=lh.drop("low", v < 100)
    )
    source = lake.create(SOURCE.name, frame((1, 1), (2, 1)))
    lake.refresh(declared)
    source.append(frame((1, 5), (1, 3), (1, 7), (1, 50), (2, -1), (3, 1)))
    with drifted(kind):
        report = lake.refresh(declared)["silver.t"]
        assert lake.refresh(declared)["silver.t"].mode == "skip"
    assert report.mode == "incremental"
    assert "cannot read its plan on Polars 2.99.0" in report.reason
    source.append(frame((4, 1)))
    later = lake.refresh(declared)["silver.t"]
    assert "plan" not in later.reason
    assert not any("function has changed" in it for it in (*report.warnings, *later.warnings))
    assert rows_of(lake, declared) == [(1, 6), (3, 2), (4, 2)]


@slow
@pytest.mark.parametrize(
    "reorder",
    [
        lambda rows, names: rows.sort("v", descending=True),
        lambda rows, names: names.join(rows, on="v").select("id", "v"),
        lambda rows, names: pl.concat([rows.filter(v > 4), rows.filter(v <= 4)]),
    ],
    ids=["sort", "join", "concat"],
)
def test_last_to_arrive_wins_although_the_function_reorders(lake, reorder):
    rows = [(n * n % 23, n * 7 % 10) for n in range(120)]
    lake.create(SOURCE.name, frame(*rows))
    lake.create(NAMES.name, pl.DataFrame({"v": range(999, -1, -1)}))
    direct, log = table(reorder, lh.Upsert("id"), NAMES), table(reorder, None, NAMES, name="log")
    later = table(lambda it: it, lh.Upsert("id"), name="later", source=log)
    with drifted(UNREAD):
        lake.refresh(direct, later)
    assert (
        sorted(rows_of(lake, direct)) == sorted(rows_of(lake, later)) == sorted(dict(rows).items())
    )


@slow
def test_order_that_a_large_append_cannot_keep_decides_no_tie(lake):
    lake.create(SOURCE.name, frame(*((n % 5, n) for n in range(1000))))
    log = table(lambda rows: rows.sort("v", descending=True), name="log")
    with drifted(UNREAD), pytest.raises(lh.RefreshError, match=r"silver\.t: .*none is the last"):
        lake.refresh(table(lambda it: it, lh.Upsert("id"), source=log))
    assert len(rows_of(lake, log)) == 1000


@slow
@pytest.mark.parametrize(
    "function",
    [
        lambda rows: rows.unique("id"),
        lambda rows: rows.group_by("id").len(),
        lambda rows: rows.with_columns(v - v.mean()),
        lambda rows: rows.with_row_index(),
        lambda rows: rows.head(100),
        lambda rows: pl.concat([rows, frame((0, 0)).lazy()]),
        lambda rows: rows.collect().lazy(),
    ],
)
def test_function_that_looks_across_rows_is_still_refused(lake, function):
    lake.create(SOURCE.name, frame(*((n, n) for n in range(300))))
    with drifted(UNREAD), pytest.raises(lh.RefreshError, match=r"silver\.t: .*make it a view"):
        lake.refresh(table(function))


@slow
def test_function_that_reads_the_clock_is_neither_refused_nor_taken_for_misread(lake):
    declared = table(lambda rows: rows.with_columns(at=datetime.now()))
    source = lake.create(SOURCE.name, frame((1, 1), (2, 2)))
    assert "plan" not in lake.refresh(declared)["silver.t"].reason
    source.append(frame((3, 3), (4, 4)))
    with drifted(UNREAD):
        assert lake.refresh(declared)["silver.t"].rows == 4


def test_misread_plan_is_noticed_when_polars_changes_and_remembered(lake):
    lake.create(NAMES.name, pl.DataFrame({"v": [1, None], "name": ["one", "none"]}))
    declared = table(lambda rows, names: rows.join(names, on="v", how="left"), None, NAMES)
    source = lake.create(SOURCE.name, frame((1, 1)))
    lake.refresh(declared)
    with drifted(flipped("nulls_equal")):
        for row in ((2, None), (3, 1)):
            source.append(frame(row))
            assert "We misread its plan" in lake.refresh(declared)["silver.t"].reason
    assert rows_of(lake, declared) == [(1, 1, "one"), (2, None, None), (3, 1, "one")]


@slow
def test_check_costs_later_refreshes_nothing(lake, tmp_path):
    seen = tmp_path / "seen"

    def note(value):
        with seen.open("a") as file:
            print(value, file=file)
        return value

    declared = table(lambda rows: rows.select(v.map_elements(note, pl.Int64)))
    source = lake.create(SOURCE.name, frame((1, 1)))
    lake.refresh(declared)
    source.append(frame((2, 2)))
    lake.refresh(declared)
    calls = seen.read_text().split()
    assert (calls.count("1") > 1, calls.count("2")) == (True, 1)
