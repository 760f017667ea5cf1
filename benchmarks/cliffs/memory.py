"""Peak memory while far more wide text than the budget goes through each kind of work."""

import argparse
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

import lakehouse_assets as lh
from benchmarks.harness import copy_of, in_fresh_process, measure, print_table

TARGET_MB = 1000
ROW_BYTES, GROUP_ROWS = 4000, 4000
ID = pl.col("id")

RAW = lh.bronze("raw", lh.Files("*.parquet"))


def silver(name, write, expect=()):
    return lh.silver(RAW, name=name, write=write, expect=expect)(
        lambda raw: raw.select("id", "day", "text")
    )


TABLES = {
    "Upsert, backlog": silver("latest", lh.Upsert("id", sequence_by="day")),
    "Upsert, snapshot": silver("listed", lh.Upsert("id", snapshot=True)),
    "Scd2, backlog": silver("history", lh.Scd2("id", sequence_by="day")),
    "Scd2, snapshot": silver("versions", lh.Scd2("id", sequence_by="day", snapshot=True)),
    "Append, half of it quarantined": silver(
        "log", lh.Append(), [lh.quarantine("even", ID % 2 == 0)]
    ),
    "View, large change": lh.gold(RAW, name="view")(lambda raw: raw.select("id", "day", "text")),
}
VIEW = TABLES["View, large change"]


def open_lake(folder):
    return lh.Lakehouse(folder / "lake", folder / "landing")


def land(folder, day, ids):
    """No two texts of a row group are equal, and each shrinks about ten times in Parquet."""
    start = pl.concat_str((pl.int_range(GROUP_ROWS) * 10 + day).hash(seed) for seed in range(10))
    text = pl.select(text=pl.concat_str([start.str.pad_end(200, ".")] * (ROW_BYTES // 200)))
    block = text.with_columns(id=pl.lit(0, pl.Int64), day=pl.lit(day, pl.Int64)).to_arrow()
    (folder / "landing").mkdir(parents=True, exist_ok=True)
    path = folder / f"landing/2026-03-0{day}.parquet"
    with pq.ParquetWriter(path, block.schema, use_dictionary=False) as writer:
        for some in ids.to_frame().iter_slices(GROUP_ROWS):
            writer.write_table(block[: some.height].set_column(1, "id", some[:, 0].to_arrow()))


def build(folder, names, rows, is_scattered):
    """The tables hold one key in a hundred. A file with all keys has landed since."""
    ids = pl.int_range(rows, eager=True)
    land(folder, 1, ids[::100])
    open_lake(folder).refresh(*(TABLES[name] for name in names))
    land(folder, 2, ids.shuffle(1) if is_scattered else ids)


def refresh(folder, name):
    strategy = {"strategy": "incremental"} if TABLES.get(name) is VIEW else {}
    return partial(_quietly, open_lake(folder).refresh, TABLES.get(name, RAW), **strategy)


def rebuild(folder):
    return partial(_quietly, open_lake(folder).refresh, VIEW, strategy="rebuild", reset=[VIEW.name])


def verify(folder, name):
    return partial(_quietly, open_lake(folder).verify, TABLES[name])


def compact(folder):
    return partial(_quietly, open_lake(folder).table(VIEW).optimize, zorder_by="id")


def _quietly(work, *arguments, **options):
    work(*arguments, **options)


def check(folder, name, rows):
    held = open_lake(folder).table(TABLES[name]).scan().select("id", "day").collect()
    step = 2 if name.startswith("Append") else 1
    assert held.filter(day=2)["id"].sort().equals(pl.int_range(0, rows, step, eager=True))
    assert held.filter(day=1).height == (0 if name.startswith("Upsert") else -(-rows // 100))


def run(folder, names, gigabytes, *, is_scattered):
    rows, lines = int(gigabytes * 1e9 / ROW_BYTES), []

    def measured(label, prepare, base, *arguments):
        found = measure(prepare, base, *arguments, repeats=1)
        verdict = "met" if found.peak_mb < TARGET_MB else "missed"
        keys, target = "scattered" if is_scattered else "rising", f"under {TARGET_MB:,}: {verdict}"
        lines.append(
            [label, gigabytes, keys, f"{found.seconds:.1f}", f"{found.peak_mb:.0f}", target]
        )
        print(*lines[-1], file=sys.stderr)
        return copy_of(base)

    in_fresh_process(build, folder, names, rows, is_scattered)
    loaded = measured("Bronze, one Parquet file", refresh, folder, None)
    for name in names:
        done = measured(name, refresh, loaded, name)
        in_fresh_process(check, done, name, rows)
        if TABLES[name] is VIEW:
            measured("View, rebuilt and compared", rebuild, done)
            measured("View, verified", verify, done, name)
            measured("View, Z-ordered", compact, done)
    return lines


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", type=float, default=10, help="GB for the two upserts; or 0")
    parser.add_argument("--small", type=float, default=0.6, help="GB for every kind of work; or 0")
    parser.add_argument("--only", nargs="+", default=[*TABLES], help="tables for --small")
    options, lines = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        if options.large:
            lines += run(Path(scratch, "a/large"), [*TABLES][:2], options.large, is_scattered=False)
            shutil.rmtree(Path(scratch, "a"))
        if options.small:
            lines += run(Path(scratch, "small"), options.only, options.small, is_scattered=True)
    print_table(["Work", "GB in memory", "Keys", "Seconds", "Peak MB", "Target"], lines)


if __name__ == "__main__":
    main()
