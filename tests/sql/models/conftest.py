import polars as pl
import pytest

import lakehouse_assets as lh

TYPES = {"order_id": pl.Int64, "revision": pl.Int64, "amount": pl.Decimal(10, 2)}


@pytest.fixture
def orders():
    """An upsert that names its columns, over files that may bring any."""
    raw = lh.bronze("raw_orders", lh.Files("orders/*.csv", schema=TYPES))

    @lh.silver(raw, write=lh.Upsert(["order_id"], sequence_by="revision"))
    def orders(raw):
        return raw.select("order_id", "revision", "region", "amount")

    return orders


@pytest.fixture
def folder(tmp_path):
    """Write files of text or bytes under `models`, and give that folder."""

    def write(files):
        for name, content in files.items():
            (path := tmp_path / "models" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "models"

    return write
