"""A reset needs force where its input has lost a delete, and the key would come back."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.guards.pipeline import raw
from tests.tables import bag, by_delta_rs

IS_DELETE = pl.col("n") % 2 == 0
WRITES = {
    "upsert": lh.Upsert("id", sequence_by="n", delete_when=IS_DELETE),
    "history": lh.Scd2("id", sequence_by="n", delete_when=IS_DELETE),
    "two columns": lh.Scd2("id", sequence_by=["n", "m"], delete_when=IS_DELETE),
    "marks": lh.Upsert("id", sequence_by="n", delete_when=IS_DELETE, exclude=["n"]),
    "arrival": lh.Upsert("id", delete_when=IS_DELETE),
    "snapshot": lh.Upsert("id", snapshot=True),
}
CASES = ["upsert", *(pytest.param(it, marks=pytest.mark.slow) for it in [*WRITES][1:])]


@pytest.fixture
def built(lake, deliver, write):
    """Key 1 is deleted by the second file. Key 3 was deleted and came again."""
    declare = lh.silver(raw, name="t", write=WRITES[write])
    dataset = declare(lambda rows: rows.select("id", "n", m=pl.lit(0)))
    deliver([(1, 1), (2, 1), (3, 1), (3, 2), (3, 3)], dataset)
    deliver([(2, 1), (3, 3)] if write == "snapshot" else [(1, 2)], dataset)
    lake.sql("DROP TABLE bronze.raw FORCE")
    return dataset


@pytest.mark.parametrize("write", CASES)
def test_a_reset_that_would_bring_a_deleted_key_back_needs_force(lake, tmp_path, built, refused):
    (tmp_path / "landing/001.csv").unlink()
    lake.refresh(raw)

    message = refused(lake.refresh, built, reset=built)

    assert "1 key(s) could come back" in message
    assert "--reset silver.t --force" in message
    lake.refresh(built, reset=built, force=True)
    assert 1 in by_delta_rs(lake.table(built))["id"]


@pytest.mark.parametrize("write", CASES)
def test_none_is_needed_where_the_deletes_were_loaded_again(lake, built):
    before = bag(by_delta_rs(lake.table(built)))

    assert lake.refresh(built, reset=built)["silver.t"].mode == "rebuild"

    assert bag(by_delta_rs(lake.table(built))) == before


@pytest.mark.slow
@pytest.mark.parametrize("write", ["upsert"])
def test_nor_where_a_later_event_outdates_the_lost_delete(lake, tmp_path, built):
    (tmp_path / "landing/001.csv").write_text("id,n\n1,5\n")

    lake.refresh(built, reset=built)

    assert bag(by_delta_rs(lake.table(built)).select("id", "n")) == bag([(1, 5), (2, 1), (3, 3)])
