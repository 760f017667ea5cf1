"""A refresh of the headline pipeline, beside hand-written ones on delta-rs and on Spark."""

import argparse
import tempfile
from pathlib import Path

import polars as pl

from benchmarks import harness, orders

CHANGES = ("scattered", "recent", "100 customers")


def write_changes(folder, rows):
    folder.mkdir()
    for keys in CHANGES[:2]:
        orders.batch(rows, keys).write_parquet(folder / keys)
    moved = pl.int_range(orders.CUSTOMERS, eager=True).sample(100, seed=1)
    orders.customers(moved, revision=1).write_parquet(folder / CHANGES[2])


def checksums(folder):
    from deltalake import DeltaTable

    tables = (DeltaTable(folder / name) for name in ("silver/sales", "gold/revenue"))
    return tuple(orders.checksum(pl.DataFrame(table.scan().read_all())) for table in tables)


def main():
    # Imported here, so that each contender's process loads only its own libraries.
    from benchmarks import peer_pipelines, peer_spark, peers, pipeline

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    rows, repeats = options.rows, options.repeats
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        contenders = {"ours": pipeline.refresh}
        harness.in_fresh_process(write_changes, folder / "changes", rows)
        harness.in_fresh_process(pipeline.build, folder / "ours", rows)
        for size in peers.FILE_SIZES_MB:
            for peer in (peer_pipelines.merge_then_overwrite, peer_pipelines.merge_each_step):
                name = f"{peer.__name__.replace('_', ' ')}, {size} MB files"
                feed = peer is peer_pipelines.merge_each_step
                harness.in_fresh_process(peer_pipelines.build, folder / name, rows, size, feed)
                contenders[name] = peer
        harness.in_fresh_process(peer_spark.build, folder / "spark", rows)
        lines, own = [], {}
        for change in CHANGES:
            path = folder / "changes" / change
            each = {name: (it, folder / name, path) for name, it in contenders.items()}
            each["Spark with Delta"] = peer_spark.merge_each_step, folder / "spark", path
            for name, measured in harness.in_turn(each, repeats, checksums).items():
                ratio = measured.seconds / own.setdefault(change, measured).seconds
                lines.append([change, name, *measured.cells(), f"{ratio:.1f}"])
        harness.print_table(
            ["Change", "Pipeline", "Seconds", "Peak MB", "MB written", "Time / ours"], lines
        )
        harness.in_fresh_process(write_changes, folder / "small changes", rows // 10)
        harness.in_fresh_process(pipeline.build, folder / "small", rows // 10)
        small = harness.measure(pipeline.refresh, folder / "small", folder / "small changes/recent")
        print(
            f"With recent keys, {rows // 10:,} rows take {small.seconds:.2f} s, and ten times the "
            f"rows take {own['recent'].seconds / small.seconds:.2f} times as long."
        )


if __name__ == "__main__":
    main()
