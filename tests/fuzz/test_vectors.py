import base64
import json
import struct
import zlib
from pathlib import Path

import polars as pl
import pytest
from pyroaring import BitMap64

import lakehouse_assets as lh
from lakehouse_assets.delta.log import deletion_vectors, vector_names
from lakehouse_assets.errors import StorageError
from tests.fuzz.fuzzing import mutated, randoms
from tests.tables import by_delta_rs

ROWS = 70_000
BYTES = [bytes([it]) for it in (0, 1, 2, 0x3A, 0x3B, 0x7F, 0x80, 0xFF)] + [b"\xff" * 4]
# None of these is a path outside the table.
ODD = [None, -1, 0, 1, 2**31, 2**64, 1.5, "", "i", "u", "1" * 20, "é" * 25, "\0", [], {}, True]


def positions(rng):
    """Some that Roaring stores as a list, as runs, and as bits."""
    start = rng.randrange(ROWS)
    spans = [range(start, ROWS, step) for step in (1, 2, 9000)]
    return {*rng.choice(spans), *rng.sample(range(ROWS), rng.randint(0, 3))}


def data_of(dead):
    return deletion_vectors.encode_vectors([BitMap64(dead)])[1][5:-4]


def inline(data, cardinality):
    text = base64.b85encode(data, pad=True).decode()
    return {
        "storageType": "i",
        "pathOrInlineDv": text.translate(vector_names._TO_Z85),
        "sizeInBytes": len(data),
        "cardinality": cardinality,
    }


@pytest.fixture
def table(lake):
    rows = pl.select(id=pl.int_range(ROWS))
    table = lake.create("t", rows, properties={"delta.enableDeletionVectors": "true"})
    table.delete(pl.col("id") == 0)
    return table


@pytest.fixture
def left_by(table):
    """Change the vector's entry in the log, and give the rows that it leaves."""
    commit = Path(table.uri, "_delta_log", f"{1:020}.json")
    lines = commit.read_text().splitlines()

    def left_by(changes):
        actions = list(map(json.loads, lines))
        [vector] = [it["add"]["deletionVector"] for it in actions if "add" in it]
        if changes.get("storageType") == "i":
            del vector["offset"]
        vector |= changes
        commit.write_text("\n".join(map(json.dumps, actions)))
        return lh.Lakehouse(table.uri).table(table.uri).scan().collect()["id"]

    return left_by


def test_vector_leaves_the_other_rows_for_us_and_for_delta_rs(table, left_by):
    for rng in randoms(1):
        dead = positions(rng)
        live = sorted(set(range(ROWS)) - dead)
        assert left_by(inline(data_of(dead), len(dead))).to_list() == live
        assert by_delta_rs(table)["id"].sort().to_list() == live


def test_damaged_bitmap_leaves_as_many_rows_as_the_log_says_or_is_refused(table, left_by):
    [file] = Path(table.uri).glob("deletion_vector_*")
    for rng in randoms(12):
        dead = positions(rng)
        data = data_of(dead)
        data = mutated(rng, data[:48], BYTES) + data[48:]
        changes = inline(data, len(dead))
        if rng.random() < 0.5:
            file.write_bytes(struct.pack(f">BI{len(data)}sI", 1, len(data), data, zlib.crc32(data)))
            changes = {"sizeInBytes": len(data), "cardinality": len(dead)}
        try:
            left = left_by(changes)
        except StorageError as error:
            assert "deletion vector" in str(error)  # noqa: PT017
        else:
            assert len(left) == ROWS - len(dead), data[:48]


@pytest.mark.parametrize(
    "field", ["storageType", "pathOrInlineDv", "offset", "sizeInBytes", "cardinality"]
)
def test_damaged_entry_gives_the_right_rows_or_is_refused(left_by, field):
    for value in ODD:
        try:
            left = left_by({field: value})
        except lh.LakehouseError:
            continue
        assert (len(left), left.min()) == (ROWS - 1, 1), value
