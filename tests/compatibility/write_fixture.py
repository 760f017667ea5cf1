"""Write a small lakehouse for later releases to open.

    python -m tests.compatibility.write_fixture tests/compatibility/lakehouses/<name>.tar.xz

A name that ends in `-measures`, `-files` or `-sinks` gets that pipeline. Add one when the stored
format gains something. Never write an old one again.
"""

import io
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import polars as pl

import lakehouse_assets as lh
from lakehouse_assets.storage import clock
from tests.compatibility import files, measures, pipeline, sinks
from tests.tables import files_under, land

START, DAY = 1_700_000_000, 86_400
HEADER = "id,seq,customer,amount,op"
CUSTOMERS = ["ann", "bob", "cy", "di"]
# Order 100 is deleted, and 101 is repeated unchanged. Only state remembers either.
EARLY = {0: ["100,1,ann,7,u", "101,1,bob,8,u"], 1: ["100,50,ann,7,d", "101,3,bob,8,u"]}
DAYS = [*range(11), 50, 51, 52]
MAINTAINED_AFTER, RESTORED_AFTER = 10, 11


def deliver(folder, number):
    rows = [
        f"{(number * 3 + n) % 8},{number * 10 + n},{CUSTOMERS[(number + n) % 4]},"
        f"{(number * 37 + n * 23) % 110 - 10},{'d' if (number + n) % 9 == 8 else 'u'}"
        for n in range(4)
    ]
    land(folder, f"orders/{number:02}.csv", "\n".join([HEADER, *rows, *EARLY.get(number, ())]))
    if number % 6 == 0:
        regions = (f"{it},{'ns'[(n + number // 6) % 2]}" for n, it in enumerate(CUSTOMERS))
        kept = list(regions)[: 4 - number // 12]
        land(folder, f"customers/{number:02}.csv", "\n".join(["customer,region", *kept]))


def fill(folder):
    """Gives the tables' versions after each delivery that can still be read."""
    lake, versions = lh.Lakehouse(folder / "lake", folder / "landing"), {}
    for number, day in enumerate(DAYS):
        with clock.using(lambda day=day: START + day * DAY):
            deliver(folder, number)
            reports = lake.refresh(pipeline.CURRENT if day == DAYS[-1] else pipeline.ALL)
            if number > MAINTAINED_AFTER:
                versions[number] = {name: it.version for name, it in reports.items()}
            if number == RESTORED_AFTER:
                table = lake.table(pipeline.events)
                table.restore(table.version - 1)
        if number == MAINTAINED_AFTER:
            with clock.using(lambda: START + 45 * DAY):
                lake.table(pipeline.audit).optimize()
                lake.maintain(pipeline.ALL)
    return versions


def main(archive):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        others = {"measures": measures.fill, "files": files.fill, "sinks": sinks.fill}
        versions = others.get(archive.removesuffix(".tar.xz").rpartition("-")[2], fill)(folder)
        facts = {"polars": pl.__version__, "versions": versions, "time": START + DAYS[-1] * DAY}
        (folder / "facts.json").write_text(json.dumps(facts))
        with tarfile.open(archive, "x:xz") as packed:
            for path in sorted(files_under(folder), key=lambda it: it.suffix):
                content = path.read_bytes()
                if path.suffix == ".parquet":
                    content += str(pl.read_parquet(path, glob=False).rows()).encode()
                for place in (folder, Path.cwd()):
                    assert str(place).encode() not in content, f"{path} names {place}"
                member = tarfile.TarInfo(path.relative_to(folder).as_posix())
                member.size = path.stat().st_size
                packed.addfile(member, io.BytesIO(path.read_bytes()))


if __name__ == "__main__":
    main(sys.argv[1])
