"""A refresh of the headline pipeline, beside hand-written ones on delta-rs, DuckDB and Spark."""

import argparse
import tempfile
from pathlib import Path

import polars as pl

from benchmarks import harness, orders, summary

# The better delta-rs peer's time over ours, at least.
TARGETS = {"scattered": 25, "recent": 9, "UUID": 25}
MOST_MB = 500
PEERS = ("delta-rs", "duckdb", "spark")
# By the memory that they take, since a JVM gives none back.
_ORDER_ON_SPARK = ("recent", "100 customers", "scattered", "UUID")


def checksums(folder):
    from deltalake import DeltaTable

    from benchmarks import peer_duckdb

    if isinstance(folder, Path) and any(folder.glob("*.duckdb")):
        return peer_duckdb.checksums(folder)
    tables = (DeltaTable(folder / name) for name in ("silver/sales", "gold/revenue"))
    return tuple(orders.checksum(pl.DataFrame(table.scan().read_all())) for table in tables)


def build(folder, options, uuids):
    """Each contender's function, its tables, and what it takes after the change."""
    # Imported here, so that each contender's process loads only its own libraries.
    from benchmarks import bare, peer_duckdb, peer_pipelines, pipeline

    pipeline.build(folder / "ours", options.rows, uuids)
    contenders = {summary.OURS: (pipeline.refresh, folder / "ours")}
    contenders[summary.BARE] = bare.refresh, folder / "ours"
    if "delta-rs" in options.peers:
        contenders |= peer_pipelines.contenders(folder, options.rows, uuids, options.file_mb)
    if "duckdb" in options.peers:
        peer_duckdb.build(tables := folder / "duckdb", options.rows, uuids)
        contenders[summary.DUCKDB] = peer_duckdb.refresh, tables
        contenders[f"{summary.DUCKDB}, with a checkpoint"] = peer_duckdb.refresh, tables, True
    return contenders


def add_spark(results, folder, rows):
    """One round, with all the changes in one JVM."""
    from benchmarks import peer_spark

    places = {it: folder / ("spark uuids" if it == "UUID" else "spark") for it in results}
    with harness.process() as run:
        for place in sorted(set(places.values())):
            run(peer_spark.build, place, rows, place.name.endswith("uuids"))
    with harness.process() as run:
        changes = [it for it in _ORDER_ON_SPARK if it in results]
        run(peer_spark.warm_up, places[changes[0]], folder / "changes" / changes[0])
        for change in changes:
            work = peer_spark.merge_each_step, places[change], folder / "changes" / change
            results[change] |= harness.in_turn({summary.SPARK: work}, 1, run=run)
            answer = harness.in_fresh_process(checksums, harness.copy_of(places[change]))
            assert answer == results[change][summary.OURS].answer, "Spark's tables differ."


def ratios(change, measured):
    own, best = measured[summary.OURS], summary.best_of_each_kind(measured)

    def over_ours(kind):
        return f"{best[kind].seconds / own.seconds:.1f}" if kind in best else ""

    target = f"{TARGETS[change]}, under {MOST_MB} MB" if change in TARGETS else ""
    bare = f"{own.seconds / best[summary.BARE].seconds:.1f}" if summary.BARE in best else ""
    peers = over_ours(summary.DELTA_RS), target, over_ours(summary.DUCKDB)
    return [change, f"{own.peak_mb:.0f}", *peers, bare]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--changes", nargs="+", choices=orders.CHANGES, default=orders.CHANGES)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--file-mb", type=int, help="for delta-rs, in place of each peer's best")
    options, built, results = parser.parse_args(), {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        orders.write_changes(folder / "changes", options.rows)
        for change in options.changes:
            if (uuids := change == "UUID") not in built:
                place = folder / ("uuids" if uuids else "integers")
                built[uuids] = harness.in_fresh_process(build, place, options, uuids)
            each = {
                name: (prepare, tables, folder / "changes" / change, *more)
                for name, (prepare, tables, *more) in built[uuids].items()
                if name != summary.BARE or change in TARGETS  # It takes only orders.
            }
            results[change] = harness.in_turn(each, options.repeats, checksums)
        if "spark" in options.peers:
            add_spark(results, folder, options.rows)
    harness.print_table(
        ["Change", "Pipeline", "Seconds", "Peak MB", "MB written", "Time / ours"],
        [
            [change, name, *it.cells(), f"{it.seconds / measured[summary.OURS].seconds:.1f}"]
            for change, measured in results.items()
            for name, it in measured.items()
        ],
    )
    header = ["Change", "Our peak MB", "Better delta-rs / ours", "Target", "DuckDB / ours"]
    harness.print_table([*header, "Ours / bare trial"], [ratios(*it) for it in results.items()])


if __name__ == "__main__":
    main()
