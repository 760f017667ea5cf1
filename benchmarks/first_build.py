"""The headline pipeline's first build, beside plain Polars writing the same three tables."""

import argparse
import tempfile
from pathlib import Path

import polars as pl

from benchmarks import harness, orders, queries

TABLES = ("silver/orders", "silver/sales", "gold/revenue")


def plain(folder, as_delta):
    """It keeps a key's last row without looking at `updated_at`, which only helps it."""
    import deltalake  # noqa: F401  Polars would import it on the clock.

    def written(rows, name):
        if as_delta:
            rows.sink_delta(folder / name)
            return pl.scan_delta(folder / name)
        rows.sink_parquet(folder / name / "0.parquet", compression="snappy", mkdir=True)
        return pl.scan_parquet(folder / name)

    def run():
        events, customers = (
            pl.scan_parquet(folder / "source" / name / "*.parquet")
            for name in ("events", "customers")
        )
        latest = written(events.unique("order_id", keep="last"), TABLES[0])
        sales = written(queries.sales(latest, customers), TABLES[1])
        written(queries.revenue(sales), TABLES[2])

    return run


def checksums(folder):
    def files(table):
        return [*table.glob("*.parquet"), *table.glob("[!_]*/*.parquet")]

    return tuple(orders.checksum(pl.scan_parquet(files(folder / name))) for name in TABLES)


def main():
    from benchmarks import pipeline

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch, "lake")
        harness.in_fresh_process(pipeline.create_sources, folder, options.rows)
        contenders = {
            "ours": (pipeline.first_build, folder),
            "Polars, `sink_delta`": (plain, folder, True),
            "Polars, bare Parquet with Snappy": (plain, folder, False),
        }
        measured = harness.in_turn(contenders, options.repeats, checksums)
    own = measured["ours"].seconds
    harness.print_table(
        ["Writer", "Seconds", "Peak MB", "MB written", "Ours / its time"],
        [[name, *it.cells(), f"{own / it.seconds:.2f}"] for name, it in measured.items()],
    )


if __name__ == "__main__":
    main()
