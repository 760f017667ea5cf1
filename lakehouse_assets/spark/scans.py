"""Splitting a scan of a table's files among Spark tasks."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import TypeVar

import polars as pl

from lakehouse_assets.delta.footers import stored_rows
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.operations.keyed_state import KeyedRows
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.scan.reading import POSITION, Reader
from lakehouse_assets.spark.distributed_frame import DistributedFrame, Received
from lakehouse_assets.state.records import Part

Item = TypeVar("Item")
_Piece = tuple[DataFile, tuple[int, int] | None]
"""A file, or its rows from one position to another."""


def spread_files(
    log: Log,
    metadata: Metadata,
    files: Sequence[DataFile],
    columns: Sequence[str],
    task_bytes: int,
) -> DistributedFrame:
    reader = Reader(log, [metadata.columns[name] for name in columns], metadata.mapping)
    pieces: list[tuple[_Piece, float]] = []
    for file in files:
        bare = DataFile({name: it for name, it in file.action.items() if name != "stats"})
        if file.size <= task_bytes:
            pieces.append(((bare, None), file.size))
            continue
        rows, count = stored_rows(log, file), math.ceil(file.size / task_bytes)
        cuts = sorted({rows * number // count for number in range(count + 1)})
        pieces += [((bare, (a, b - 1)), file.size * (b - a) / rows) for a, b in pairwise(cuts)]

    def scan(own: Sequence[_Piece]) -> pl.LazyFrame:
        cut = (reader.positioned(file, ranges=[span]).drop(POSITION) for file, span in own if span)
        return pl.concat([reader.scan([file for file, span in own if span is None]), *cut])

    share = len(columns) / len(metadata.columns)
    return _dealt(reader.schema, pieces, scan, task_bytes, share)


def spread_parts(
    log: Log, schema: pl.Schema, parts: Sequence[tuple[Part, int]], task_bytes: int
) -> DistributedFrame:
    """A distributed scan of state parts, each given with its size in bytes."""

    def scan(own: Sequence[Part]) -> pl.LazyFrame:
        frames = [KeyedRows(log, (), (part,)).scan() for part in own]
        return pl.concat(frames) if frames else pl.LazyFrame(schema=schema)

    return _dealt(schema, parts, scan, task_bytes, 1)


def _dealt(
    schema: pl.Schema,
    items: Iterable[tuple[Item, float]],
    scan: Callable[[Sequence[Item]], pl.LazyFrame],
    task_bytes: int,
    share: float,
) -> DistributedFrame:
    tasks: list[list[Item]] = [[]]
    total = filled = 0.0
    for item, size in items:
        if tasks[-1] and filled + size > task_bytes:
            tasks.append([])
            filled = 0
        tasks[-1].append(item)
        total, filled = total + size, filled + size

    def rows(number: int, _: Received) -> pl.LazyFrame:
        return scan(tasks[number])

    return DistributedFrame(schema, len(tasks), total * share, rows)
