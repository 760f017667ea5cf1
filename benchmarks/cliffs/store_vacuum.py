"""The requests of a vacuum on an S3 server on loopback, beside delta-rs' of the same table."""

import argparse
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import polars as pl
from deltalake import DeltaTable

import lakehouse_assets as lh
from benchmarks import harness, s3

TABLE = "silver/orders"
events = lh.external("source.events")
orders = lh.silver(events, name="orders", write=lh.Upsert("part"))(lambda rows: rows)


def overwritten(root, commits, files):
    """Each commit replaces all the files of the one before."""
    rows = pl.select(part=pl.int_range(files), n=0)
    table = lh.Lakehouse(root).create(orders.name, rows, "part")
    for number in range(1, commits):
        table.overwrite(rows.with_columns(n=number))


def refreshed(root, commits, files):
    """Each commit also has a change file and a state, which only its entry in the log names."""
    lake, rows = lh.Lakehouse(root), pl.select(part=pl.int_range(files), n=0)
    source = lake.create(events.name, rows, properties={"delta.enableChangeDataFeed": "true"})
    for number in range(commits):
        source.append(rows.with_columns(n=number))
        lake.refresh(orders)


def ours(url, options):
    lh.Lakehouse(url, storage_options=options).table(orders).vacuum(timedelta(0), True)


def peer(url, options, full):
    table = DeltaTable(f"{url}/{TABLE}", storage_options=options)
    table.vacuum(0, dry_run=False, enforce_retention_duration=False, full=full)


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def compare(server, proxy, root):
    contenders = {"ours": (ours,), "delta-rs": (peer, False), "delta-rs, `full`": (peer, True)}
    lines, expected = [], lh.Lakehouse(root).table(orders).scan().collect().sort("part")
    for name, (work, *more) in contenders.items():
        url = server.new_place()
        server.upload(root / TABLE, f"{url}/{TABLE}")
        before = set(server.keys(url))
        proxy.requests.clear()
        seconds = harness.in_fresh_process(timed, work, url, proxy.front.options, *more)
        deleted = len(before - set(server.keys(url)))
        lines.append([name, f"{seconds:.2f}", deleted, *s3.traffic(proxy.requests)[:-2]])
        left = lh.Lakehouse(url, storage_options=server.options).table(orders)
        assert left.scan().collect().sort("part").equals(expected), "The rows differ."
    target = f"at most {min(line[-1] for line in lines[1:])}"
    return [[*line, target * (line[0] == "ours")] for line in lines]


def main():
    from tests.stores.proxy import proxy_before
    from tests.stores.servers import seaweedfs

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commits", type=int, default=45)
    parser.add_argument("--files", type=int, default=20, help="In each commit.")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        seaweedfs(Path(folder)) as server,
        proxy_before(server) as proxy,
    ):
        s3.point_at(proxy.front)
        lines = []
        for build in (overwritten, refreshed):
            build(root := Path(folder, build.__name__), options.commits, options.files)
            lines += [[build.__name__, *line] for line in compare(server, proxy, root)]
    header = ["Table", "Vacuum", "Seconds", "Files deleted", *s3.KINDS, "Requests", "Target"]
    harness.print_table(header, lines)


if __name__ == "__main__":
    main()
