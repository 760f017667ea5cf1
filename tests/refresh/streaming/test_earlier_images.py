"""Tables whose first load took rows that only their input's history has."""

import polars as pl
import pytest
from deltalake import DeltaTable, write_deltalake

import lakehouse_assets as lh
from tests.tables import bag, by_delta_rs


@pytest.mark.parametrize(
    "write", [lh.Scd2("id", sequence_by="seq"), pytest.param(lh.Append(), marks=pytest.mark.slow)]
)
def test_a_reset_needs_force_once_the_images_are_vacuumed_and_not_before(lake, tmp_path, write):
    path, feed = tmp_path / "theirs", {"delta.enableChangeDataFeed": "true"}
    write_deltalake(path, pl.DataFrame({"id": [1], "seq": [1], "v": ["a"]}), configuration=feed)
    DeltaTable(path).update(new_values={"seq": 2, "v": "b"})
    table = lh.silver(lh.external("theirs", uri=str(path)), name="t", write=write)(lambda it: it)
    lake.refresh(table)
    lake.refresh(table, reset=table)

    DeltaTable(path).vacuum(0, dry_run=False, enforce_retention_duration=False)

    assert "not compared" in lake.verify(table)[table.name]
    with pytest.raises(lh.RefreshError, match="1 of the table's rows would not come back"):
        lake.refresh(table, reset=table)
    assert bag(by_delta_rs(lake.table(table)).select("seq", "v")) == bag([(1, "a"), (2, "b")])
