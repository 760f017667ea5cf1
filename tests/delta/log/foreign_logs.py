"""Commits as other writers make them, put into a table's log by hand."""

import json
import struct
from pathlib import Path

import polars as pl
from deltalake import write_deltalake
from pyroaring import BitMap64

Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def commit_path(folder, version):
    return Path(folder, "_delta_log", f"{version:020}.json")


def put_commit(folder, version, *actions):
    commit_path(folder, version).write_text("\n".join(map(json.dumps, actions)))


def z85(data, padding):
    """A short last block gets zeros after it, as in Spark, or # before it, as in Rust."""
    text = ""
    for start in range(0, len(data), 4):
        block = data[start : start + 4]
        absent = 4 - len(block) if padding == "#" else 0
        number = int.from_bytes(block if absent else block.ljust(4, b"\0"))
        digits = "".join(Z85[number // 85**power % 85] for power in range(4, -1, -1))
        text += "#" * absent + digits[absent:]
    return text


def with_inline_vector(folder, rows, dead, padding):
    """A table of the ids below `rows`, of which an inline deletion vector removes `dead`."""
    vectors = {"delta.enableDeletionVectors": "true"}
    write_deltalake(folder, pl.select(id=pl.int_range(rows)), configuration=vectors)
    actions = map(json.loads, commit_path(folder, 0).read_text().splitlines())
    [add] = [it["add"] for it in actions if "add" in it]
    data = struct.pack("<I", 1681511377) + BitMap64(dead).serialize()
    vector = {
        "storageType": "i",
        "pathOrInlineDv": z85(data, padding),
        "sizeInBytes": len(data),
        "cardinality": len(dead),
    }
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    put_commit(folder, 1, {"remove": remove}, {"add": add | {"deletionVector": vector}})


def with_change_files_alone(folder):
    """Version 1 records an update that left the row as it was, and touches no data file."""
    feed = {"delta.enableChangeDataFeed": "true"}
    write_deltalake(folder, pl.DataFrame({"id": [1, 2]}), configuration=feed)
    (file := Path(folder, "_change_data/cdc-1.parquet")).parent.mkdir()
    images = {"id": [1, 1], "_change_type": ["update_preimage", "update_postimage"]}
    pl.DataFrame(images).write_parquet(file)
    cdc = {"path": "_change_data/cdc-1.parquet", "size": file.stat().st_size}
    put_commit(
        folder,
        1,
        {"commitInfo": {"operation": "UPDATE", "timestamp": 1}},
        {"cdc": cdc | {"partitionValues": {}, "dataChange": False}},
    )
