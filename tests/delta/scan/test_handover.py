"""Within one refresh, a commit's change rows reach the next view without being read back."""

from datetime import datetime

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import lakehouse_assets as lh
from lakehouse_assets.delta.scan.changes import Changes

events = lh.external("source.events")


def rows(ids, revision):
    at = pl.datetime_range(datetime(2024, 3, 31), datetime(2024, 4, 1), "1h", eager=True)
    return pl.DataFrame({"id": ids}).with_columns(
        kind=(pl.col("id") % 3).cast(pl.String),
        value=pl.when(pl.col("id") % 5 > 0).then(pl.col("id") * -0.5 * revision),
        tags=pl.concat_list("id", revision),
        at=at.dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Berlin")[revision],
    )


def pipeline(lake, **options):
    @lh.silver(events, write=lh.Upsert(["id"]), **options)
    def latest(events):
        return events

    @lh.gold(latest, strategy="incremental")
    def kept(latest):
        return latest.filter(pl.col("id") != 7)

    source = lake.create(events.name, rows(range(40), 0))
    lake.refresh(kept)
    return source, latest, kept


@pytest.fixture
def read_back(monkeypatch):
    tables, consolidated = [], Changes.consolidated

    def noted(self, columns):
        tables.append(self.snapshot.name)
        return consolidated(self, columns)

    monkeypatch.setattr(Changes, "consolidated", noted)
    return tables


def check(lake, latest, kept):
    assert lake.refresh(kept)[kept.name].mode == "incremental"
    expected = pl.scan_delta(lake.table(latest).uri).filter(pl.col("id") != 7)
    assert_frame_equal(pl.scan_delta(lake.table(kept).uri), expected, check_row_order=False)


def test_change_is_not_read_back_within_a_refresh(lake, read_back):
    source, latest, kept = pipeline(lake)
    source.append(rows([3, 5, 7, 41], 4))
    check(lake, latest, kept)
    assert read_back == []


def test_commit_of_an_earlier_refresh_is_read_from_its_files(lake, read_back):
    source, latest, kept = pipeline(lake)
    source.append(rows([3, 41], 1))
    lake.refresh(latest)
    source.append(rows([3, 4], 2))
    check(lake, latest, kept)
    assert read_back == [latest.name]


def test_partition_values_come_from_the_log(lake, read_back):
    source, latest, kept = pipeline(lake, partition_by=["kind"])
    source.append(rows([3, 41], 1))
    check(lake, latest, kept)
    assert read_back == [latest.name]
