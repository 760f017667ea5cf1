"""Verifying a table a slice at a time."""

import re

import polars as pl
import pytest

import lakehouse_assets as lh
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.verifying import verify_table
from tests.refresh.verify.pipelines import ID, SOURCE, WRITES, T, frame, slow


@pytest.mark.parametrize(
    "write",
    [
        None,
        WRITES["upsert"],
        *(pytest.param(WRITES[it], marks=slow) for it in ("append", "history")),
    ],
    ids=["view", "upsert", "append", "history"],
)
def test_turns_cover_every_key_once_and_each_runs_the_function_on_its_slice_alone(
    lake, tmp_path, monkeypatch, write
):
    monkeypatch.setattr("lakehouse_assets.memory.budget.REARRANGED_BYTES", 192_000)
    seen = []

    def counting(values):
        seen.append(len(values))
        return values

    def function(rows):
        value = pl.col("value").map_batches(counting, pl.String, is_elementwise=True)
        return rows.select("id", "seq", value)

    lake.create(SOURCE.name, frame([(number, 1, "secret") for number in range(1200)]))
    lake.refresh(dataset := lh.silver(SOURCE, name="t", write=write, version="1")(function))
    runner = Runner(tmp_path / "lake")
    seen.clear()
    first, _ = verify_table(runner, dataset, 0)[T]
    count = int(re.match(r"Slice 1 of (\d+): its \d+ row\(s\) equal", first)[1])
    assert count > 2
    assert max(seen) <= 1.1 * 1200 / count
    assert 0 < sum(seen) <= (2 if write else 1) * 1.1 * 1200 / count

    lake.table(T).update(ID % 100 == 0, set={"value": pl.lit("wrong")})
    verdicts = [verify_table(runner, dataset, turn)[T] for turn in range(7, 7 + count)]
    found = pl.concat(rows for _, rows in verdicts).filter(_difference="unexpected")
    assert sorted(found["id"]) == list(range(0, 1200, 100))
    assert not any("secret" in it or "wrong" in it for it, _ in verdicts)
