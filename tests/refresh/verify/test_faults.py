"""`verify` finds wrong rows."""

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.ivm.streaming.arrival import ParsedFunction
from lakehouse_assets.refresh.streaming.modes import scd2, upsert
from tests.refresh.verify.pipelines import (
    FILES,
    ID,
    RAW,
    WRITES,
    T,
    assert_each_harm_is_found,
    differences,
    events,
    shouted,
    slow,
    table,
)
from tests.tables import files_under


@pytest.mark.parametrize(
    "mode", [it if it in ("append", "sequence") else pytest.param(it, marks=slow) for it in WRITES]
)
def test_a_table_equals_its_replay_until_a_row_is_edited_doubled_or_lost(
    lake, feed, tmp_path, mode
):
    feed(dataset := table(mode), *FILES)
    feed(RAW, [(1, 9, "not taken yet")])
    before, rows = files_under(tmp_path), lake.table(T).scan().collect().height
    assert lake.verify(dataset) == {T: f"Its {rows} row(s) equal a replay of its input."}
    assert files_under(tmp_path) == before
    assert_each_harm_is_found(lake, dataset)


def test_a_fault_in_the_marks_is_found(lake, feed, monkeypatch):
    monkeypatch.setattr(upsert.LatestRows, "_not_older", lambda _, winners, known: winners)
    feed(dataset := table("sequence"), *FILES)
    assert differences(lake, dataset).rows() == [("unexpected", 2, 4, "late")]


@slow
@pytest.mark.parametrize("mode", ["sequence", "history"])
@pytest.mark.parametrize("cause", ["trimmed", "function"])
def test_a_fault_in_merging_is_found_although_older_rows_cannot_be_replayed(
    lake, feed, monkeypatch, mode, cause
):
    feed(table(mode, shouted if cause == "function" else events), *FILES[:2])
    if cause == "trimmed":
        lake.table(RAW).delete(pl.col("_delivery") == 1)
    monkeypatch.setattr(upsert, "merge", lambda _, rows, *more: rows.select("id").clear())
    monkeypatch.setattr(scd2, "rewrite", lambda *given: None)
    feed(dataset := table(mode), FILES[2])
    assert {1, 6} <= set(differences(lake, dataset)["id"]) <= {1, 2, 3, 6}


def test_a_quarantine_is_compared_too_but_may_be_cleared(lake, feed):
    feed(dataset := table("sequence", expect=[lh.quarantine("late", pl.col("seq") > 2)]), *FILES)
    held = "silver.t_quarantine"
    assert lake.verify(dataset)[held] == "Its 3 row(s) equal a replay of its input."
    lake.table(held).delete(ID == 5)
    assert "1 row(s) that only the replay has were not compared" in lake.verify(dataset)[held]
    lake.table(held).update(ID == 6, set={"seq": pl.lit(0)})
    assert differences(lake, dataset, held).rows() == [("unexpected", 6, 0, "a", ["late"])]


@slow
def test_a_plan_that_refreshes_misread_is_found_by_polars_alone(lake, feed, monkeypatch):
    feed(dataset := table("upsert"), FILES[0])
    marked = ParsedFunction.marked
    monkeypatch.setattr(ParsedFunction, "marked", lambda *given: marked(*given).remove(ID == 5))
    feed(dataset, FILES[1])
    assert differences(lake, dataset).rows() == [("missing", 5, 1, "a")]
