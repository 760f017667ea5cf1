"""Cleaning and truncating the log."""

import json
from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

import lakehouse_assets as lh
from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.vacuum.log_truncation import truncate_log
from tests.maintenance.looking import (
    NOW,
    before_first,
    live,
    modes,
    numbered,
    oldest_commit,
)
from tests.maintenance.pipeline import doubled, items, raw
from tests.tables import bag, by_delta_rs, files_under, rows_of


@pytest.mark.parametrize("by", ["us", "delta-rs"])
def test_a_compacted_view_is_not_rebuilt_once_its_log_is_cleaned(lake, wait, by):
    source = lake.create("source", numbered([0]))
    view = lh.gold(
        lh.external("source"), name="view", properties={"delta.checkpointInterval": "1"}
    )(lambda rows: rows)
    for number in (1, 2, 3):
        source.append(numbered([number]))
        lake.refresh(view, strategy="incremental")
    table = lake.table(view)
    table.optimize() if by == "us" else DeltaTable(table.uri).optimize.compact()
    table.append(numbered([]), idempotency_key=("other", 1))
    wait(days=32)

    assert "clean_log" in lake.maintain(view)["gold.view"].actions

    assert oldest_commit(table) == (3 if by == "us" else 2)
    assert lake.refresh(view)["gold.view"].mode == "skip"
    assert bag(by_delta_rs(table)) == bag(source.scan())


def test_a_torn_checkpoint_never_becomes_the_start_of_the_log(lake, deliver, wait):
    often = lh.bronze("raw", raw.source, properties={"delta.checkpointInterval": "2"})
    for number in range(6):
        deliver([(number, 1)], often)
    table = lake.table(often)
    Path(table.uri, f"_delta_log/{4:020}.checkpoint.parquet").write_bytes(b"PAR1")
    wait(days=32)

    lake.maintain(often)

    assert (oldest_commit(table), len(rows_of(lake, often))) == (2, 6)


@pytest.mark.parametrize("given", ["declared", "passed"])
def test_the_log_lasts_as_long_as_the_files_unless_its_retention_is_stated(
    lake, tmp_path, deliver, wait, given
):
    def maintained(**retention):
        if given == "declared":
            retention["files"] = "60 days"
        kept = lh.Lakehouse(tmp_path / "lake", retention=lh.Retention(**retention))
        kept.maintain(raw, retain=timedelta(days=60) if given == "passed" else None)
        return oldest_commit(lake.table(raw))

    for number in range(11):
        deliver([(number, 1)], raw)
    wait(days=40)

    assert maintained() == 0
    assert lake.table(raw).scan(3).collect().height == 4
    assert maintained(log="30 days") == 10


def test_a_truncated_log_quotes_no_deleted_value_and_everyone_carries_on(lake, tmp_path, deliver):
    secret = 987654321
    deliver([(1, secret), (2, 1)], doubled)
    deliver([(1, -1)], items)
    table, log = lake.table(items), Catalog(str(tmp_path / "lake")).named(items.name)
    assert [hold.who for hold in truncate_log(log).holds] == ["gold.doubled"]
    lake.refresh(doubled)

    table.purge()
    table.vacuum(**NOW)
    truncate_log(log)

    for path in files_under(table.uri):
        text = (
            json.dumps(pl.read_parquet(path).rows(), default=str)
            if path.suffix == ".parquet"
            else path.read_text()
        )
        assert str(secret) not in text, path
    assert (table.history().height, by_delta_rs(table).rows(), live(table).height) == (
        1,
        [(2, 1)],
        1,
    )
    assert modes(lake.refresh(doubled)) == {"skip"}
    deliver([(3, 1)], items)
    assert modes(lake.refresh(doubled, strategy="incremental")) == {"skip", "incremental"}


def test_a_write_to_a_version_that_clean_up_just_freed_is_not_taken_for_done(
    lake, tmp_path, monkeypatch
):
    table = lake.create("t", numbered([0]))

    def overtake():
        table.append(numbered([1]))
        truncate_log(Catalog(str(tmp_path / "lake")).named("t"))

    before_first(monkeypatch, "create", "_delta_log", overtake)
    with pytest.raises(lh.LakehouseError, match="cleaned up past version 1"):
        table.append(numbered([2]))
    assert (table.history().height, sorted(by_delta_rs(table)["id"])) == (1, [0, 1])
