"""Tables for the explorer's tests, and the data of their pages."""

import json
import re
from pathlib import Path

import polars as pl

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.explorer.contents import contents

MARKUP = '</script><!--<script>document.title="ran"</script><img src=x onerror=alert(1)>\u2028$data'


def explored(table):
    return contents(Catalog("unused"), str(getattr(table, "uri", table)))["tables"][0]


def data_of(page):
    found = re.search(r'type="application/json">(.*?)</script>', Path(page).read_text())
    return json.loads(found[1])


def orders(lake):
    """Versions 0 to 5: create, append, delete by a vector, add a column, update, compact."""
    table = lake.create(
        "shop.orders",
        pl.DataFrame({"id": [1, 2, 3], "status": ["placed"] * 3}),
        properties={"delta.enableDeletionVectors": "true", "delta.enableChangeDataFeed": "true"},
    )
    table.append(pl.DataFrame({"id": [4, 5], "status": ["paid"] * 2}))
    table.delete(pl.col("id") == 2)
    table.append(pl.DataFrame({"id": [6], "status": ["paid"], "coupon": ["X"]}), merge_schema=True)
    table.update(pl.col("id") == 4, set={"status": "sent"})
    table.optimize()
    return table


def commit_file(table, version):
    return Path(table.uri) / "_delta_log" / f"{version:020}.json"


def write_commit(table, version, *actions):
    """As another writer would."""
    lines = (json.dumps(action, ensure_ascii=False) for action in actions)
    commit_file(table, version).write_text("\n".join(lines))


def expired(lake):
    """Versions 0 to 11, of which the log has lost those before the checkpoint at 10."""
    table = lake.create("shop.old", pl.DataFrame({"id": [0]}))
    for number in range(1, 12):
        table.append(pl.DataFrame({"id": [number]}))
    for version in range(10):
        commit_file(table, version).unlink()
    return table


def crowded(lake, commits, files_each, columns=3):
    """Every file is a link to the first, with statistics of its own."""
    names = [f"column_{number}" for number in range(columns)]
    table = lake.create("shop.crowded", pl.DataFrame({name: [0] for name in names}))
    first = next(Path(table.uri).glob("*.parquet"))
    size = first.stat().st_size

    def add(number):
        path = first.with_name(f"part-{number:036}.snappy.parquet")
        path.hardlink_to(first)
        low, high = (dict.fromkeys(names, number * 1000 + it) for it in (0, 999))
        stats = json.dumps({"numRecords": 1, "minValues": low, "maxValues": high})
        fields = {"partitionValues": {}, "modificationTime": number, "dataChange": True}
        return {"add": {"path": path.name, "size": size, "stats": stats, **fields}}

    for at in range(commits):
        adds = map(add, range(at * files_each, (at + 1) * files_each))
        write_commit(table, at + 1, {"commitInfo": {"operation": "WRITE"}}, *adds)
    return table
