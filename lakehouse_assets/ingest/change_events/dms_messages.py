"""The JSON that AWS DMS sends to Kinesis and Kafka, landed as files."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.change_events.debezium import EVENT_COLUMNS
from lakehouse_assets.ingest.change_events.logical_types import members
from lakehouse_assets.ingest.formats.json.rows import RowMaker
from lakehouse_assets.ingest.schema.chunk import Chunk, Row, chunks_of
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.json.values import Members, Values, as_text
from lakehouse_assets.model.sources.files import FileOptions

_OPS = {"load": "r", "insert": "c", "update": "u", "delete": "d"}
_EMPTYING = ("truncate-table", "drop-table")
_BEFORE = "BI_"


def read_dms_messages(
    blocks: Iterator[bytes], source: FileOptions, columns: Columns
) -> Iterator[Chunk]:
    maker = RowMaker(columns, source.schema or {})
    rows = (_row(maker, *item) for item in Values(blocks))
    for chunk in chunks_of(filter(None, rows), "line"):
        when = pl.col("_source_ts").str.to_datetime("%Y%m%d%H%M%S%6f", time_zone="UTC")
        frame = chunk.frame.with_columns(when.dt.cast_time_unit("us"))
        yield Chunk(
            frame.select(pl.exclude(EVENT_COLUMNS), *EVENT_COLUMNS), chunk.place, chunk.exact
        )


def _row(maker: RowMaker, line: int, value: Any, size: int) -> Row | None:
    message = members(value)
    about, data = members(message.get("metadata")), message.get("data")
    operation = str(about.get("operation"))
    if about.get("record-type") == "control":
        if operation not in _EMPTYING or str(about.get("table-name")).startswith("awsdms_"):
            return None
        op, data = "t", Members()
    elif operation in _OPS and type(data) is Members:
        op = _OPS[operation]
    else:
        raise BadFileError(
            f'line {line}: this is not a message of DMS, with "data" and "metadata". For plain '
            'rows, use format="jsonl".'
        )
    own = {key for key, _ in data}
    old = {key for key in own if key.startswith(_BEFORE) and key.removeprefix(_BEFORE) in own}
    before = Members((key.removeprefix(_BEFORE), it) for key, it in data if key in old)
    # Under this name an erasure finds it.
    rest = Members(
        ("before" if key == "before-image" else key, it) for key, it in value if key != "data"
    )
    rest += [("before", before)] if before else []
    row = maker.row(line, Members(it for it in data if it[0] not in old), size)
    sent = _digits(about.get("timestamp"))
    added = [op, sent, _digits(about.get("commit-timestamp")) or sent, as_text(rest, line)]
    return Row(line, (*row.names, *EVENT_COLUMNS), row.texts + added, row.exact, size)


def _digits(time: Any) -> str | None:
    try:
        moment = datetime.fromisoformat(time)
        utc = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
    except (TypeError, ValueError, OverflowError):
        return None
    return re.sub("[^0-9]", "", utc.isoformat(timespec="microseconds"))
