"""Reading from bronze's columns where each Debezium event arose."""

import polars as pl

from lakehouse_assets.ingest.change_events.positions import Origin
from lakehouse_assets.ingest.names.dms_names import BELOW_TABLE

# Polars parses no JSON with such a number, which `before` may hold.
_NO_FLOAT = r"([:,\[])-?(?:NaN|Infinity|[0-9.]+[eE]\+?[0-9]{3,}|[0-9]{300,})"
_EVENT = pl.col("_event").str.replace_all(_NO_FLOAT, "${1}0").str
# In Debezium's `source`, or DMS's `metadata`.
_NAMES = ("db", "schema", "table", "collection", "schema-name", "table-name")


def origins(events: pl.LazyFrame) -> pl.LazyFrame:
    """Give the fields of `Origin` for each row."""
    parts = events.select(
        "_op",
        place="_position",
        time=pl.col("_source_ts").dt.epoch("ms").fill_null(0),
        sent=_number(_EVENT.json_path_match("$.ts_ms")),
        source=_EVENT.json_path_match("$.source"),
    )
    snapshot, time, sent = _member("snapshot"), pl.col("time"), pl.col("sent")
    is_snapshot = (pl.col("_op") == "r") | (snapshot != "false").fill_null(False)
    # MySQL's snapshots have had no time, or one in the server's zone.
    is_off = is_snapshot & ((time == 0) | (time > sent))
    has_binlog = _member("pos").is_not_null()
    previous = pl.col("source").str.extract(r'"sequence":"\[\\"([0-9]+)')
    return parts.with_columns(
        connector=_member("name").fill_null(""),
        is_snapshot=is_snapshot.fill_null(False),
        is_incremental=snapshot.eq_missing("incremental"),
        time=pl.when(is_off).then(pl.coalesce(sent, time)).otherwise(time),
        sent=pl.coalesce(sent, time),
        binlog=pl.when(has_binlog).then(_member("file").fill_null("").str.replace(r"\.\d+$", "")),
        server=_number(_member("server_id")).fill_null(0),
        gtid=_member("gtid"),
        previous_commit=_number(previous),
        commit=_number(_member("commit_scn")),
        is_commit_order=_member("commit_lsn").is_not_null() | _member("ord").is_not_null(),
        table=_table(pl.col("source")),
    ).select(Origin._fields)


def source_table(schema: pl.Schema) -> pl.Expr:
    """The name of each event's table, or null. That of a file of DMS is its folder."""
    about = pl.coalesce(_EVENT.json_path_match("$.source"), _EVENT.json_path_match("$.metadata"))
    if "_file" not in schema:
        return _table(about)
    folder = pl.col("_file").str.replace(BELOW_TABLE, "")
    return pl.when(pl.col("_event").is_null()).then(folder).otherwise(_table(about))


def _table(about: pl.Expr) -> pl.Expr:
    names = about.str.extract_all(rf'[{{,]"(?:{"|".join(_NAMES)})":"[^"]+')
    name = names.list.join("").str.replace_all(r'[{,]"[a-z-]+":"', ".").str.slice(1)
    return pl.when(name != "").then(name)


def _member(name: str) -> pl.Expr:
    """Extract a member of `source` by a regex, which is safe as that is flat, compact JSON."""
    value = pl.col("source").str.extract(rf'[{{,]"{name}":("[^"]*"|[^,}}]*)')
    return pl.when(value != "null").then(value.str.strip_chars('"'))


def _number(text: pl.Expr) -> pl.Expr:
    return text.str.strip_suffix(".0").cast(pl.Int64, strict=False)
