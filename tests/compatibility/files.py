"""The pipeline of the stored lakehouse `format-1-files`, which commit f478752 wrote.

Its ledgers have only a name, a stamp, a digest and a number for each file.
"""

import os
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from lakehouse_assets.ingest.files import landing

TIME = 1_700_000_000_123_456_789
FILES = {
    "day1.csv": b"id,name\n1,a\n",
    "sales.csv": b"id,name\n2,b\n",
    "log.csv": b"id,name\n3,c\n",
    "half.csv": b"id,name\n4,d\n5,ha",
    "latin.csv": "id,name\n6,café\n".encode("cp1252"),
    "lines.jsonl": b'{"id": 7, "name": "g"}\n',
    "empty.csv": b"",
    "joined.csv": b"id,name\n" + b"20,t\n" * 60 + b"id,name\n21,u\n22,",
}


def tables(name, **options):
    raw = lh.bronze(name, lh.Files("**/*", schema={"id": pl.Int64}, **options))
    return raw, lh.silver(raw, name=name, write=lh.Append())(lambda it: it.select("id", "name"))


def put_times(folder):
    """An archive does not keep them."""
    for at, name in enumerate(FILES):
        os.utime(Path(folder, "landing", name), ns=(TIME + at, TIME + at))


def fill(folder):
    """The tables `tagged` have stamps as a bucket gives them, which do not show a file's size."""
    (folder / "landing").mkdir()
    for name, content in FILES.items():
        (folder / "landing" / name).write_bytes(content)
    put_times(folder)
    lake = lh.Lakehouse(folder / "lake", folder / "landing")
    lake.refresh(tables("stamped"))
    landing._stamp = lambda status: f'"{status.st_ino:x}"'
    lake.refresh(tables("tagged"))
    return {}
