"""Hand-written delta-rs, with the settings that make it fastest."""

import polars as pl
from deltalake import DeltaTable, write_deltalake

FEED = {"delta.enableChangeDataFeed": "true"}
# The default, and a size that suits recent keys. The faster one counts.
FILE_SIZES_MB = (100, 16)


def create(path, rows, file_mb, *, feed):
    size = file_mb << 20
    properties = (FEED if feed else {}) | {"delta.targetFileSize": str(size)}
    write_deltalake(path, rows, target_file_size=size, configuration=properties)


def merge(path, rows, keys):
    """The first key's range is in the predicate, so that delta-rs skips files."""
    conditions = [f"t.{key} = s.{key}" for key in keys]
    if rows[keys[0]].dtype.is_integer():
        conditions.append(f"t.{keys[0]} >= {rows[keys[0]].min()}")
    return DeltaTable(path).merge(rows, " and ".join(conditions), "s", "t", streamed_exec=False)


def upsert(path, rows, keys, newer=None):
    merge(path, rows, keys).when_matched_update_all(newer).when_not_matched_insert_all().execute()


def last_changes(path):
    """The latest commit's change rows, with a `sign` of 1 or -1."""
    table = DeltaTable(path)
    feed = pl.DataFrame(table.load_cdf(table.version()).read_all())
    added = pl.col("_change_type").is_in(["insert", "update_postimage"])
    rows = feed.with_columns(sign=pl.when(added).then(1).otherwise(-1))
    return rows.drop("_change_type", "_commit_version", "_commit_timestamp")
