"""A bare trial: the reads, writes and syncs of a refresh, by hand and with no engine.

It works on our own tables, just built, and knows their columns. It plans nothing, checks nothing
and takes no other writer into account. It finds keys by the bounds of row groups, with no index.
"""

import json
import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import polars as pl
from pyroaring import BitMap64

from benchmarks import queries
from lakehouse_assets.delta.log.deletion_vectors import encode_vectors

KEY, FILE, POSITION = "order_id", "file", "position"
GROUP = ["day", "region"]


class Table:
    def __init__(self, folder):
        self.folder, self.files = folder, {}
        commits = sorted(folder.glob("_delta_log/*.json"))
        self.version = len(commits) - 1
        for line in (line for commit in commits for line in commit.read_text().splitlines()):
            action = json.loads(line)
            if "add" in action:
                self.files[action["add"]["path"]] = action["add"]
            elif "remove" in action:
                del self.files[action["remove"]["path"]]

    def scan(self):
        return pl.scan_parquet([self.folder / path for path in self.files])

    def find(self, keys, columns):
        """The rows that have these keys, with their files and positions."""
        low, high, scans = keys.min(), keys.max(), []
        for number, (path, file) in enumerate(self.files.items()):
            stats = json.loads(file["stats"])
            if stats["maxValues"][KEY] >= low and stats["minValues"][KEY] <= high:
                rows = pl.scan_parquet(self.folder / path, row_index_name=POSITION)
                rows = rows.filter(pl.col(KEY) >= low, pl.col(KEY).is_in(keys.implode()))
                scans.append(rows.select(*columns, POSITION, pl.lit(number).alias(FILE)))
        return pl.concat(scans).collect()

    def commit(self, added, changes, places=None, source=None):
        """Add rows, and hide those at `places`. Without `places`, the old files go."""
        now, name = int(time.time() * 1000), uuid.uuid4()
        (self.folder / "_change_data").mkdir(exist_ok=True)
        with ThreadPoolExecutor(4) as pool:
            feed = pool.submit(self._parquet, f"_change_data/{name}.parquet", changes)
            data = pool.submit(self._parquet, f"{name}.parquet", added)
            rest, old, marked = [], list(self.files.values()), []
            if places is not None:
                by_file = places.partition_by(FILE, as_dict=True)
                old = [old[number] for (number,) in by_file]
                vectors = [BitMap64(rows[POSITION].to_list()) for rows in by_file.values()]
                path, content, descriptors = encode_vectors(vectors)
                rest.append(pool.submit(write, self.folder / path, content))
                marked = [
                    it | {"deletionVector": at} for it, at in zip(old, descriptors, strict=True)
                ]
            if source:
                state = self.folder / f"_lakehouse/state/{name}.json"
                rest.append(pool.submit(write, state, b"{}"))
            actions = [
                {"commitInfo": {"inCommitTimestamp": now, "timestamp": now}},
                *({"remove": {"path": it["path"], "dataChange": True}} for it in old),
                *({"add": it} for it in marked),
                {"add": data.result() | {"dataChange": True, "modificationTime": now}},
                {"cdc": feed.result() | {"dataChange": False}},
            ]
            for written in rest:
                written.result()
        text = "\n".join(map(json.dumps, actions)).encode()
        publish(self.folder / f"_delta_log/{self.version + 1:020}.json", text)
        if source:
            publish(source.folder / f"_lakehouse/consumers/{name}.json", b"{}")

    def _parquet(self, path, rows):
        rows.write_parquet(self.folder / path, compression="snappy")
        sync(self.folder / path, (self.folder / path).parent)
        return {"path": path, "size": (self.folder / path).stat().st_size, "partitionValues": {}}


def sync(*paths):
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def write(path, content):
    path.write_bytes(content)
    sync(path, path.parent)


def publish(path, content):
    draft = path.with_name(f".{path.name}.tmp")
    draft.write_bytes(content)
    sync(draft)
    os.link(draft, path)
    draft.unlink()
    sync(path.parent)


def feed_of(added, removed):
    sides = {"delete": removed, "insert": added}
    return pl.concat(rows.with_columns(_change_type=pl.lit(kind)) for kind, rows in sides.items())


def merge(table, rows, source=None):
    """Upsert rows that are all newer than the stored ones, and return those that they replace."""
    found = table.find(rows[KEY], rows.columns)
    old = found[rows.columns]
    table.commit(rows.sort(KEY), feed_of(rows, old), found, source)
    return old


def upsert(table, batch):
    rows = pl.read_parquet(batch)
    return lambda: merge(Table(table), rows).height


def refresh(folder, change):
    """The change lands as it does for us, before the clock starts."""
    from benchmarks import pipeline

    pipeline.refresh(folder, change)
    names = "source/events", "source/customers", "silver/orders", "silver/sales", "gold/revenue"

    def run():
        events, customers, orders, sales, revenue = (Table(folder / name) for name in names)
        new = pl.read_parquet(events.folder / list(events.files)[-1])
        old = merge(orders, new, events)

        wanted = pl.concat([new, old])["customer_id"].implode()
        buyers = customers.scan().filter(pl.col("customer_id").is_in(wanted)).collect()
        new, old = queries.sales(new, buyers), queries.sales(old, buyers)
        sales.commit(new, feed_of(new, old), sales.find(old[KEY], [KEY]), orders)

        stored = revenue.scan().collect()
        less = queries.revenue(old).with_columns(-pl.col("revenue", "orders"))
        totals = pl.concat([stored, queries.revenue(new), less]).group_by(GROUP).sum()
        totals = totals.filter(pl.col("orders") > 0)
        changed = (
            rows.join(others, stored.columns, "anti")
            for rows, others in ((totals, stored), (stored, totals))
        )
        revenue.commit(totals, feed_of(*changed), source=sales)

    return run
