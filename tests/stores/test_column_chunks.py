"""A lookup on a store fetches its column chunks itself, in few requests and few bytes."""

import polars as pl
import pyarrow.parquet as pq
import pytest
from deltalake import convert_to_deltalake
from polars.testing import assert_frame_equal

import lakehouse_assets as lh

pytestmark = pytest.mark.server

ROWS = pl.select(id=pl.int_range(40_000)).with_columns(
    text=pl.col("id").hash(1).cast(pl.String),
    kind=(pl.col("id") % 3).cast(pl.String),
    inner=pl.struct(n=pl.col("id") * 2, tags=pl.concat_list("id")),
)


@pytest.mark.usefixtures("in_ranges")
@pytest.mark.parametrize(
    ("ids", "most_requests", "most_share"),
    [(range(0, 40_000, 97), 2, 1.1), ((5, 20_500, 39_999), 4, 0.2)],
)
def test_an_upsert_finds_its_rows_in_another_writers_file(
    s3, s3_proxy, tmp_path, monkeypatch, ids, most_requests, most_share
):
    monkeypatch.setattr("lakehouse_assets.delta.scan.row_groups._BYTES_WORTH_SKIPPING", 0)
    path = tmp_path / "t/first.parquet"
    path.parent.mkdir()
    pq.write_table(ROWS.to_arrow(), path, row_group_size=1000, write_page_index=True)
    on = {"delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": "true"}
    convert_to_deltalake(path.parent)
    lh.Lakehouse(tmp_path).sql(
        f"ALTER TABLE delta.`{path.parent}` SET TBLPROPERTIES "
        f"({', '.join(f'{name!r} = {it!r}' for name, it in on.items())})"
    )
    s3.upload(path.parent, place := s3.new_place())
    table = lh.Lakehouse(place, None, s3_proxy.front.options).table(place)
    is_changed = pl.col("id").is_in(list(ids))

    table.upsert(ROWS.filter(is_changed).with_columns(text=pl.lit("new")), keys=["id"])

    fetches = [it for it in s3_proxy.requests if it.path.endswith(path.name)]
    assert len(fetches) <= most_requests
    assert sum(it.received for it in fetches) < most_share * path.stat().st_size
    expected = ROWS.with_columns(text=pl.when(is_changed).then(pl.lit("new")).otherwise("text"))
    assert_frame_equal(table.scan().collect().sort("id"), expected)
    before = table.changes(2).collect().filter(_change_type="update_preimage")
    assert_frame_equal(before.select(ROWS.columns).sort("id"), ROWS.filter(is_changed))
