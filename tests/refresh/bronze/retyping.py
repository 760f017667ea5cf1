"""Deliveries whose files are gone once they are loaded, as landed files usually are."""

import polars as pl
import pytest

import lakehouse_assets as lh
from tests.tables import by_delta_rs


def raw(schema=None, *, table=None, **options):
    return lh.bronze("raw", lh.Files("*.*", schema=schema, **options), **table or {})


class Deliveries:
    def __init__(self, lake, folder):
        self.lake, self._folder, self._count = lake, folder, 0
        folder.mkdir(exist_ok=True)

    def land(self, *contents, ending="csv"):
        for content in contents:
            self._count += 1
            if isinstance(content, pl.DataFrame):
                content.write_parquet(self._folder / f"{self._count}.parquet")
            else:
                (self._folder / f"{self._count}.{ending}").write_text(content)

    def load(self, dataset, *contents, ending="csv", **options):
        self.land(*contents, ending=ending)
        reports = self.lake.refresh(dataset, **options)
        for path in self._folder.iterdir():
            path.unlink()
        return reports[dataset.name]

    def refusal(self, dataset, *contents, **options):
        with pytest.raises(lh.RefreshError) as caught:
            self.load(dataset, *contents, **options)
        return str(caught.value)

    def read(self, table="bronze.raw"):
        rows = by_delta_rs(self.lake.table(table))
        return rows.sort([it for it in ("_delivery", "_row", "id") if it in rows.columns])

    def rows(self, table, *columns):
        return self.read(table).select(columns).sort(columns).rows()
