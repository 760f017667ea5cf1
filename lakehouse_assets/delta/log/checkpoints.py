"""A checkpoint's Parquet file, as actions."""

import io
from collections.abc import Iterator, Sequence
from itertools import groupby

import pyarrow as pa
import pyarrow.parquet as pq

from lakehouse_assets.delta.protocol.actions import Json

_TEXT, _LONG, _INT = pa.string(), pa.int64(), pa.int32()
_MAP, _NAMES = pa.map_(_TEXT, _TEXT), pa.list_(_TEXT)
_VECTOR = {
    "storageType": _TEXT,
    "pathOrInlineDv": _TEXT,
    "offset": _INT,
    "sizeInBytes": _INT,
    "cardinality": _LONG,
}
_FILE = {
    "path": _TEXT,
    "partitionValues": _MAP,
    "size": _LONG,
    "dataChange": pa.bool_(),
    "deletionVector": pa.struct(_VECTOR),
    "baseRowId": _LONG,
    "defaultRowCommitVersion": _LONG,
}
_ACTIONS = {
    "add": _FILE
    | {"modificationTime": _LONG, "stats": _TEXT, "tags": _MAP, "clusteringProvider": _TEXT},
    "remove": _FILE | {"deletionTimestamp": _LONG},
    "metaData": {
        "id": _TEXT,
        "name": _TEXT,
        "description": _TEXT,
        "format": pa.struct({"provider": _TEXT, "options": _MAP}),
        "schemaString": _TEXT,
        "partitionColumns": _NAMES,
        "createdTime": _LONG,
        "configuration": _MAP,
    },
    "protocol": {
        "minReaderVersion": _INT,
        "minWriterVersion": _INT,
        "readerFeatures": _NAMES,
        "writerFeatures": _NAMES,
    },
    "txn": {"appId": _TEXT, "version": _LONG, "lastUpdated": _LONG},
    "domainMetadata": {"domain": _TEXT, "configuration": _TEXT, "removed": pa.bool_()},
}


def encode_checkpoint(actions: Sequence[Json]) -> bytes:
    """A classic checkpoint that starts a log. delta-rs makes one only of a log that exists."""
    schema = pa.schema({kind: pa.struct(fields) for kind, fields in _ACTIONS.items()})
    pq.write_table(pa.Table.from_pylist(actions, schema), content := io.BytesIO())
    return content.getvalue()


def decode_checkpoint(data: bytes, kinds: Sequence[str]) -> list[Json]:
    file = pq.ParquetFile(pa.BufferReader(data))
    leaves = [file.schema.column(index).path for index in range(len(file.schema))]
    parts = dict.fromkeys(".".join(leaf.split(".")[:2]) for leaf in leaves)
    wanted = [it for it in parts if it.split(".")[0] in kinds and not it.endswith("_parsed")]
    table = file.read(wanted, use_threads=False)
    return [
        {kind: action}
        for kind in table.column_names
        for chunk in table[kind].chunks
        for run in _without_nulls(chunk)
        for action in run.to_pylist(maps_as_pydicts="lossy")
    ]


def _without_nulls(values: pa.Array) -> Iterator[pa.Array]:
    """The runs of values. Most rows of an old table's checkpoint are removes, and so null here.

    `drop_null` would import pyarrow.compute, which takes longer than all the rest.
    """
    if values.null_count in (0, len(values)):
        yield values.slice(values.null_count)
        return
    bits = [None, values.buffers()[0]]
    start = 0
    for is_valid, run in groupby(
        pa.Array.from_buffers(pa.bool_(), len(values), bits, offset=values.offset).to_pylist()
    ):
        length = len(list(run))
        if is_valid:
            yield values.slice(start, length)
        start += length
