"""Writes `format-1.tar.xz`. Run it with the release that is to be carried on from on the path."""

import sys
import tarfile
import tempfile
from pathlib import Path

import polars as pl

from tests.ingest.change_events.feeds import Mirror, event, mysql, postgres

MYSQL = [
    mysql("c", 1, "a", 0, 900, 100),
    mysql("u", 1, "b", 1, 900, 200),
    mysql("c", 2, "a", 2, 900, 300),
    mysql("d", 2, "a", 3, 900, 400),
]
POSTGRES = [
    postgres("r", 1, "a", 0, 2000),
    postgres("r", 3, "a", 0, 2000),
    postgres("c", 2, "a", 1, 2100, 2000),
    postgres("d", 2, "a", 2, 2200, 2150),
    postgres("u", 3, "b", 3, 2300, 2250),
]
BYTES = {"v": pl.Binary}


def encoded(key, *decimals):
    """A row with two bytes, and 19.99 in each of these columns."""
    decimal = {"name": "org.apache.kafka.connect.data.Decimal", "parameters": {"scale": "2"}}
    columns = [{"field": it, "type": "bytes", **decimal} for it in decimals]
    row = {"id": key, "v": "AP8=", **dict.fromkeys(decimals, "B88=")}
    schema = {"fields": [{"field": "after", "fields": columns}]}
    return {"schema": schema, "payload": event("c", row, key, lsn=key)}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(sys.argv[1], "w:xz") as archive:
        home = Path(folder)
        Mirror(home, "mysql").after(*MYSQL)
        Mirror(home, "postgres").after(*POSTGRES)
        Mirror(home, "encoded", BYTES).after(encoded(1, "price"))
        for path in sorted(it for it in (home / "lake").rglob("*") if it.is_file()):
            archive.add(path, str(path.relative_to(home)))
