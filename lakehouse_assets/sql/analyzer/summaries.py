"""The results of DESCRIBE HISTORY and DESCRIBE DETAIL, with Spark's column names."""

import polars as pl

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.features.table_features import writer_features
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.snapshot import load_snapshot
from lakehouse_assets.delta.table import Table
from lakehouse_assets.expressions.typing.types import BIGINT, INT, STRING, TIMESTAMP
from lakehouse_assets.storage import clock

_TEXTS = pl.List(STRING)
_HISTORY = {
    "parameters": "operationParameters",
    "metrics": "operationMetrics",
    "engine": "engineInfo",
}


def commits(log: Log) -> pl.DataFrame:
    return Table(log).history().rename(_HISTORY)


def detail(log: Log) -> pl.DataFrame:
    with explained(log.name):
        snapshot = load_snapshot(log)
        modified = log.commit_time_ms(snapshot.commit) if snapshot.commit else None
    metadata, protocol = snapshot.metadata, snapshot.protocol
    created = metadata.action.get("createdTime")
    cells = [
        ("format", STRING, "delta"),
        ("id", STRING, metadata.id),
        ("name", STRING, log.name),
        ("description", STRING, metadata.action.get("description")),
        ("location", STRING, log.store.uri),
        ("createdAt", TIMESTAMP, None if created is None else clock.to_datetime(created)),
        ("lastModified", TIMESTAMP, None if modified is None else clock.to_datetime(modified)),
        ("partitionColumns", _TEXTS, list(metadata.partition_by)),
        ("clusteringColumns", _TEXTS, list(snapshot.cluster_by)),
        ("numFiles", BIGINT, len(snapshot.files)),
        ("sizeInBytes", BIGINT, sum(file.size for file in snapshot.files)),
        ("properties", pl.Map(STRING, STRING), dict(metadata.properties)),
        ("minReaderVersion", INT, protocol["minReaderVersion"]),
        ("minWriterVersion", INT, protocol["minWriterVersion"]),
        ("tableFeatures", _TEXTS, sorted(writer_features(protocol))),
    ]
    return pl.DataFrame([pl.Series(name, [value], dtype) for name, dtype, value in cells])
