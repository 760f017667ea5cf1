"""Maintaining tables that other engines wrote."""

from pathlib import Path

import polars as pl
import pytest

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.vacuum.log_cleaning import clean_log
from lakehouse_assets.delta.vacuum.log_truncation import truncate_log
from tests.delta.log.test_corpus import writable_copy
from tests.maintenance.looking import NOW
from tests.tables import bag, by_delta_rs


@pytest.mark.slow
def test_every_table_keeps_its_rows_through_all_of_it(lake, corpus, tmp_path, wait):
    for folder in sorted((corpus / "delta").iterdir()):
        if folder.name in ("liquid_clustering", "type_widening"):
            continue
        table = lake.table(writable_copy(corpus, folder.name, tmp_path))
        rows, log = table.scan().collect(), Catalog("").named_or_at(table.uri)
        wait(days=40)
        table.vacuum()
        clean_log(log)
        assert bag(by_delta_rs(table)) == bag(by_delta_rs(lake.table(folder / "table"))), folder
        table.append(rows.head(2))
        table.optimize()
        table.vacuum(**NOW)
        truncate_log(log)

        expected = bag(pl.concat([rows, rows.head(2)]))
        assert bag(table.scan()) == expected, folder.name
        assert bag(by_delta_rs(table).select(rows.columns).cast(rows.schema)) == expected, folder
        assert table.history().height == 1
        assert not list(Path(table.uri).glob("_delta_log/_sidecars/*.parquet")), folder.name
        assert not list(Path(table.uri).rglob("deletion_vector_*.bin")), folder.name
