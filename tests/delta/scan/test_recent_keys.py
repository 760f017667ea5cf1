"""Keys that lie close together in an indexed file, whose rows are read as one slice."""

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from lakehouse_assets.delta.scan import index_search

ROWS = 40_000
PROPERTIES = {"delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": "true"}


def rows(ids, revision):
    return pl.DataFrame({"id": ids}).with_columns(
        part=pl.lit("a"),
        text=pl.format("{} {}", "id", pl.lit(revision)),
        tags=pl.when(pl.col("id") % 7 > 0).then(pl.concat_list("id", revision)),
    )


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_upserts_of_recent_keys_replace_the_right_rows(lake, monkeypatch, mapping):
    spans, from_span = [], index_search._from_span
    monkeypatch.setattr(index_search, "_from_span", lambda *it: spans.append(1) or from_span(*it))
    expected, properties = rows(range(ROWS), 0), PROPERTIES | {"delta.columnMapping.mode": mapping}
    table = lake.create("t", expected, partition_by=["part"], properties=properties)
    # The second batch meets dead rows, and a file that lacks a column.
    for revision in (1, 2):
        ids = pl.int_range(ROWS - 9000, ROWS + 100, eager=True).sample(1500, seed=revision)
        batch = rows(ids.shuffle(revision), revision).with_columns(added=revision)
        version = table.upsert(batch, keys="id", merge_schema=True)
        replaced = expected.join(batch, "id", "semi")
        expected = pl.concat([expected.join(batch, "id", "anti"), batch], how="diagonal")
        assert_frame_equal(table.scan().collect(), expected, check_row_order=False)
        before = table.changes(version).filter(_change_type="update_preimage").collect()
        assert_frame_equal(before[replaced.columns].sort("id"), replaced.sort("id"))
    assert len(spans) == 2
