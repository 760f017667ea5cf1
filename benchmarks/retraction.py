"""Retracting one of 1,000 deliveries beside a reset of the table, for each write mode."""

import argparse
import shutil
import tempfile
from pathlib import Path

import polars as pl

from benchmarks import harness

MODES = ("Append", "Upsert", "Scd2")
TARGET = 0.1


def pipeline(mode, vectors):
    import lakehouse_assets as lh

    raw = lh.bronze("raw", lh.Files("*.parquet"), deletion_vectors=vectors)
    writes = {
        "Append": lh.Append(),
        "Upsert": lh.Upsert("order_id", sequence_by="revision"),
        "Scd2": lh.Scd2("order_id", sequence_by="revision"),
    }

    @lh.silver(raw, name=mode.lower(), write=writes[mode])
    def orders(raw):
        return raw.select("order_id", "revision", "customer_id", "status", "amount")

    return raw, orders


def lake_at(folder):
    import lakehouse_assets as lh

    return lh.Lakehouse(folder / "lake", folder / "landing")


def delivery(number, rows):
    """Four in five rows are new orders. The others update orders of the 20 deliveries before."""
    place, new = pl.int_range(rows, dtype=pl.Int64), rows * 4 // 5
    start, reach = number * new, max(min(number, 20), 1) * new
    earlier = max(start - reach, 0) + (place * 7919 + number * 104_729) % reach
    order = pl.when(place < new).then(start + place).otherwise(earlier)
    mixed = pl.col("order_id") * 2_654_435_761 + number
    return (
        pl.select(order_id=order)
        .unique(maintain_order=True)
        .with_columns(
            revision=pl.lit(number, pl.Int64),
            customer_id=pl.col("order_id") * 48_271 % 100_003,
            status=pl.lit(pl.Series(["placed", "paid", "shipped", "returned"])).gather(mixed % 4),
            amount=mixed % 99_991,
        )
    )


def name_of(number):
    return f"orders-{number:05}.parquet"


def build(folder, deliveries, rows, vectors):
    """One bronze table, loaded ten times, and a table of each mode."""
    (landing := folder / "landing").mkdir(parents=True)
    lake = lake_at(folder)
    for number in range(deliveries):
        delivery(number, rows).write_parquet(landing / name_of(number))
        if (number + 1) % max(deliveries // 10, 1) == 0 or number + 1 == deliveries:
            lake.refresh(pipeline(MODES[0], vectors)[0])
    shutil.rmtree(landing)  # Neither a retraction nor a reset reads it.
    for mode in MODES:
        lake.refresh(pipeline(mode, vectors))


def retract(folder, mode, vectors, name):
    lake, datasets = lake_at(folder), pipeline(mode, vectors)
    return lambda: lake.retract(datasets, files=[name])[datasets[1].name].mode


def reset(folder, mode, vectors, name):
    """The rows leave bronze off the clock, so that this times the reset alone."""
    lake, (raw, table) = lake_at(folder), pipeline(mode, vectors)
    lake.retract(raw, files=[name])
    return lambda: lake.refresh(table, reset=table)[table.name].mode


def checksum(folder, mode):
    rows = lake_at(folder).table(f"silver.{mode.lower()}").scan()
    return rows.select(pl.len(), pl.struct(pl.all()).hash().sum().alias("sum")).collect().row(0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deliveries", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=3000, help="Of each delivery.")
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--deletion-vectors", action="store_true", help="In bronze.")
    options, lines, shares = parser.parse_args(), [], []
    vectors, name = options.deletion_vectors, name_of(options.deliveries // 2)
    with tempfile.TemporaryDirectory() as scratch, harness.process() as run:
        folder = Path(scratch, "tables")
        harness.in_fresh_process(build, folder, options.deliveries, options.rows, vectors)
        for mode in MODES:
            measured, answers = [], set()
            for way in (retract, reset):
                own = {way: (way, folder, mode, vectors, name)}
                measured.append(harness.in_turn(own, options.repeats, run=run)[way])
                answers.add(run(checksum, harness.copy_of(folder), mode))
            ours, theirs = measured
            assert len(answers) == 1, f"The tables differ: {answers}"
            assert (ours.result, theirs.result) == ("incremental", "rebuild")
            shares.append(ours.seconds / theirs.seconds)
            lines.append([f"lh.{mode}", ours.cells()[0], theirs.cells()[0], f"{shares[-1]:.3f}"])
    harness.print_table(["Write mode", "Retraction, s", "Reset, s", "Share"], lines)
    print(f"A retraction takes at most {max(shares):.3f} of a reset. The target is {TARGET}.")


if __name__ == "__main__":
    main()
