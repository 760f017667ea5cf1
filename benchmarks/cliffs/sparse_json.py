"""JSON Lines with hundreds of members, of which each row has a few: bronze beside Polars."""

import argparse
import json
import random
import tempfile
from functools import partial
from pathlib import Path

import polars as pl

from benchmarks import harness, orders

TARGET = 2
A_ROW = 6
_DISTINCT_ROWS = 20_000
_VALUES = {
    pl.Int64: lambda chance: chance.randrange(10**6),
    pl.String: lambda chance: f"page {chance.randrange(10**4)}",
    pl.Float64: lambda chance: chance.randrange(10**5) / 100,
    pl.Boolean: lambda chance: chance.random() < 0.5,
}


def member_types(members):
    return {f"member_{at}": list(_VALUES)[at % len(_VALUES)] for at in range(members)}


def schema_of(members, is_nested):
    types = member_types(members)
    return {"id": pl.Int64} | ({"details": pl.Struct(types)} if is_nested else types)


def write_lines(path, rows, members, is_nested):
    chance, types = random.Random(0), list(member_types(members).items())

    def rest_of_line():
        some = {name: _VALUES[kind](chance) for name, kind in chance.sample(types, A_ROW)}
        return json.dumps({"details": some} if is_nested else some)[1:]

    rests = [rest_of_line() for _ in range(min(rows, _DISTINCT_ROWS))]
    path.parent.mkdir()
    path.write_text("".join(f'{{"id": {at}, {chance.choice(rests)}\n' for at in range(rows)))


def ours(root, landing, schema):
    import lakehouse_assets as lh

    lake, raw = lh.Lakehouse(root, landing), lh.bronze("raw", lh.Files("*.jsonl", schema=schema))
    return lambda: lake.refresh(raw)[raw.name].rows_added


def theirs(root, landing, schema):
    """It is always given the types, which spares it a pass to infer them."""
    import deltalake  # noqa: F401  Its import is not timed, as ours is not.

    return lambda: pl.scan_ndjson(landing / "*.jsonl", schema=schema).sink_delta(
        root / "bronze/raw"
    )


def checksum(members, root):
    """Of a sample, with undeclared members read from the text that bronze keeps."""
    rows = pl.scan_delta(root / "bronze/raw")
    count, types = rows.select(pl.len()).collect().item(), member_types(members)
    rows = rows.filter(pl.col("id").cast(pl.Int64) % 97 == 0).collect()
    if rows.schema.get("details") == pl.String:
        rows = rows.with_columns(pl.col("details").str.json_decode(pl.Struct(types)))
    if "details" in rows.columns:
        rows = rows.unnest("details")
    typed = [
        pl.col(name).cast(pl.String) == "true" if kind == pl.Boolean else pl.col(name).cast(kind)
        for name, kind in schema_of(members, is_nested=False).items()
    ]
    return count, orders.checksum(rows.select(typed))


def compare(folder, options, is_nested):
    (root := folder / "lake").mkdir(parents=True)
    landing, schema = folder / "landing", schema_of(options.members, is_nested)
    write_lines(landing / "1.jsonl", options.rows, options.members, is_nested)
    each = {
        "Polars, with types": (theirs, root, landing, schema),
        "bronze, as text": (ours, root, landing, None),
        "bronze, with types": (ours, root, landing, schema),
    }
    measured = harness.in_turn(each, options.repeats, partial(checksum, options.members))
    plain = measured["Polars, with types"].seconds
    return [
        ["nested" if is_nested else "flat", name, *it.cells(), f"{it.seconds / plain:.2f}"]
        for name, it in measured.items()
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=150_000)
    parser.add_argument("--members", type=int, default=300)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        lines = [compare(Path(scratch, str(it)), options, it) for it in (False, True)]
    header = ["Members", "Loader", "Seconds", "Peak MB", "MB written"]
    harness.print_table([*header, f"Time / Polars (target: {TARGET})"], lines[0] + lines[1])


if __name__ == "__main__":
    main()
