from concurrent.futures import ThreadPoolExecutor
from threading import Event

import polars as pl
import pytest

from lakehouse_assets.storage.store import LocalStore
from tests.maintenance.pipeline import doubled, items, raw
from tests.tables import by_delta_rs, land, rows_of


def test_compactions_that_are_always_first_do_not_starve_a_refresh(lake, tmp_path, monkeypatch):
    land(tmp_path, "0.csv", "id,n\n0,0\n")
    lake.refresh(raw)
    table, create, orders = lake.table(raw), LocalStore.create, ["id", "n"] * 6

    def overtaken(store, path, data):
        if orders and b'"REFRESH"' in data:
            table.optimize(zorder_by=orders.pop())
        create(store, path, data)

    monkeypatch.setattr(LocalStore, "create", overtaken)
    land(tmp_path, "1.csv", "id,n\n1,1\n")

    assert lake.refresh(raw)["bronze.raw"].version == 13
    assert lake.refresh(raw)["bronze.raw"].mode == "skip"
    assert sorted(by_delta_rs(table)["id"]) == [0, 1]


@pytest.mark.slow
def test_refreshes_beside_constant_maintenance_lose_and_double_nothing(lake, tmp_path):
    land(tmp_path, "000.csv", "id,n\n0,0\n")
    lake.refresh(doubled)
    done, model = Event(), {0: 0}

    def maintain():
        while not done.is_set():
            for dataset in (raw, items, doubled):
                lake.table(dataset).optimize()
            lake.maintain(doubled)

    with ThreadPoolExecutor(1) as pool:
        beside = pool.submit(maintain)
        try:
            for number in range(1, 30):
                model |= (batch := {number: number, number // 2: number})
                text = "".join(f"{key},{n}\n" for key, n in batch.items())
                land(tmp_path, f"{number:03}.csv", f"id,n\n{text}")
                reports = lake.refresh(doubled, strategy="incremental")
                assert {report.mode for report in reports.values()} == {"incremental"}
        finally:
            done.set()
        beside.result()
    assert dict(rows_of(lake, doubled)) == {key: 2 * n for key, n in model.items()}
    assert by_delta_rs(lake.table(raw)).height == 59
    assert lake.table(items).history().filter(pl.col("operation") == "OPTIMIZE").height
