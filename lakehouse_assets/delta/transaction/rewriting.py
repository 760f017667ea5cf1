"""Rewriting a batch of data files in a new layout, with bounded memory."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby

import polars as pl

from lakehouse_assets.delta.footers import stored_rows
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import DataFile, Json
from lakehouse_assets.delta.scan import small_files
from lakehouse_assets.delta.scan.footprints import bytes_in
from lakehouse_assets.delta.scan.reading import Reader, label_column, labelled
from lakehouse_assets.delta.scan.scanning import reader
from lakehouse_assets.delta.transaction.encoding import ROW_GROUP_ROWS
from lakehouse_assets.delta.transaction.file_layout import PROVIDER, Layout, even_parts
from lakehouse_assets.delta.transaction.writing import FileWriter, target_bytes
from lakehouse_assets.errors import StorageError
from lakehouse_assets.memory import budget
from lakehouse_assets.memory.sizes import bytes_of, compacted
from lakehouse_assets.memory.spill import Spill

# In a file of fewer rows, most of the bytes are Parquet's own.
_SAMPLE_ROWS = 1000
_SAMPLE_BYTES = 16 << 20
_RANK, _BATCH = "__lh_rank", "__lh_batch_number"


@dataclass(frozen=True, eq=False)
class Batch:
    """Files of one partition that are rewritten together."""

    files: Sequence[DataFile]
    layout: Layout | None
    """None for a single file that is only purged of its deleted rows."""


def target_of(snapshot: Snapshot) -> int:
    return target_bytes(snapshot.metadata, sum(file.size for file in snapshot.files))


def dead_share(file: DataFile) -> float:
    return file.dead_rows / (file.stored_rows or file.dead_rows) if file.dead_rows else 0


def plan_purge(files: Iterable[DataFile], least_dead: float = 0) -> list[Batch]:
    return [Batch([file], None) for file in files if file.vector and dead_share(file) >= least_dead]


def rewrite_all(
    snapshot: Snapshot, batches: Sequence[Batch], put: Callable[[str, memoryview], None]
) -> dict[Batch, list[DataFile]]:
    """Write each batch's live rows, and return its new files. Small batches are read together."""
    source, target = _stored_reader(snapshot), target_of(snapshot)
    small = [it for it in batches if small_files.fit_in_one(it.files, len(source.columns), target)]
    written = {
        batch: _rewrite(snapshot, batch, put, rows) for batch, rows in _rows_of(source, small)
    }
    return {it: written[it] if it in written else _rewrite(snapshot, it, put) for it in batches}


def _stored_reader(snapshot: Snapshot) -> Reader:
    metadata = snapshot.metadata
    return reader(snapshot, (it for it in metadata.schema if it not in metadata.partition_by))


def _rows_of(source: Reader, batches: Sequence[Batch]) -> Iterator[tuple[Batch, pl.DataFrame]]:
    """Each batch that has live rows, with those."""
    files = [labelled(it, {_BATCH: str(n)}) for n, each in enumerate(batches) for it in each.files]
    frames = source.with_columns(label_column(_BATCH, pl.UInt32())).frames(files, held=math.inf)
    parts = (part for rows in frames for part in rows.collect().partition_by(_BATCH) if part.height)
    for number, own in groupby(parts, lambda part: part[_BATCH][0]):
        yield batches[number], pl.concat(own)


def _rewrite(
    snapshot: Snapshot,
    batch: Batch,
    put: Callable[[str, memoryview], None],
    held: pl.DataFrame | None = None,
) -> list[DataFile]:
    """`held` has the batch's live rows, if they are read already."""
    metadata, files, layout = snapshot.metadata, batch.files, batch.layout
    source = _stored_reader(snapshot)
    live = [stored_rows(snapshot.log, file) - file.dead_rows for file in files]
    if not sum(live):
        return []
    indexed = {
        *snapshot.cluster_by,
        *(layout.columns if layout else _described(snapshot, files[0])),
    }
    writer, values = FileWriter(metadata, put, indexed=indexed), files[0].partition_values
    if layout is None:
        read = source.scan(files).collect_batches() if held is None else [held]
        for rows in _in_files(read, [sum(live)]):
            writer.write_file(rows, values, kept_fields(files[0]))
    elif held is not None and bytes_of(held) <= budget.FILE_BYTES:
        rows = held.sort(layout.columns, maintain_order=True) if layout.columns else held
        writer.write_file(_in_row_groups(rows, layout), values, layout.action_fields(metadata))
    else:
        target = target_of(snapshot)
        on_disk, in_memory = _sizes(source, writer, files, live)
        count = math.ceil(max(on_disk / target, in_memory / budget.FILE_BYTES))
        extras = layout.action_fields(metadata, target if count > 1 else None)
        fits = in_memory <= budget.REARRANGED_BYTES
        for rows in _arranged(source, files, live, layout, count, fits=fits):
            writer.write_file(_in_row_groups(rows, layout), values, extras)
    written = writer.close()
    if (found := sum(file.stored_rows or 0 for file in written)) != sum(live):
        raise StorageError(
            f"{snapshot.name}: the log gives {files[0].path} and the files merged with it "
            f"{sum(live):,} row(s), but they hold {found:,}. Nothing was changed. Restore the "
            "files from a backup, or overwrite the table with a scan of itself."
        )
    return written


def _described(snapshot: Snapshot, file: DataFile) -> list[str]:
    known = file.statistics.get("nullCount") or {}
    return [name for name, it in snapshot.metadata.columns.items() if it.physical_name in known]


def kept_fields(file: DataFile) -> Json:
    """What stays true of a file's layout when rows are taken out of it."""
    tags = {key: value for key, value in file.tags.items() if key.startswith("lakehouse.")}
    is_ours = file.action.get("clusteringProvider") == PROVIDER
    return {"tags": tags or None, "clusteringProvider": PROVIDER if is_ours else None}


def _sizes(
    source: Reader, writer: FileWriter, files: Sequence[DataFile], live: Sequence[int]
) -> tuple[float, float]:
    """The bytes that the live rows will take, on disk and in memory."""
    rows = sum(live)
    row_bytes = max(bytes_in(source, files) / rows, 1)
    stored = rows + sum(file.dead_rows for file in files)
    if stored < _SAMPLE_ROWS * len(files):
        wanted = min(ROW_GROUP_ROWS, math.ceil(_SAMPLE_BYTES / row_bytes))
        enough = bisect_left(list(accumulate(live)), wanted) + 1
        sample = source.scan(files[:enough]).head(wanted).collect()
        on_disk = len(writer.encode(sample)) * rows / max(sample.height, 1)
    else:
        on_disk = sum(file.size for file in files) * rows / stored
    return on_disk, max(rows * row_bytes, on_disk)


def _arranged(
    source: Reader,
    files: Sequence[DataFile],
    live: Sequence[int],
    layout: Layout,
    count: int,
    *,
    fits: bool,
) -> Iterator[pl.DataFrame]:
    """The rows of each new file."""
    rows = source.scan(files).collect() if fits else None
    if layout.columns:
        keys = source.scan(files).select(layout.columns).collect() if rows is None else rows
        parts = layout.split(keys, count)
        del keys
    else:
        total = sum(live) if rows is None else rows.height
        parts = even_parts(pl.int_range(total, dtype=pl.get_index_type(), eager=True), count)
    if rows is not None:
        yield from (rows[part] for part in parts)
        return
    read: Iterable[pl.DataFrame] = source.scan(files).collect_batches()
    if layout.columns:
        read = _by_rank(read, pl.concat(parts).arg_sort().alias(_RANK))
    yield from _in_files(read, [len(part) for part in parts])


def _by_rank(batches: Iterable[pl.DataFrame], ranks: pl.Series) -> Iterator[pl.DataFrame]:
    spill = Spill({_RANK: ranks.dtype})
    for rows in batches:
        spill.add(rows.hstack([ranks.slice(spill.height, rows.height)]))
    return (rows.drop(_RANK) for rows in spill.ascending())


def _in_files(batches: Iterable[pl.DataFrame], heights: Sequence[int]) -> Iterator[pl.DataFrame]:
    """Frames of these heights, or lower ones where the rows are too wide for that."""
    wanted, waiting, size = iter(heights), [], 0
    room = next(wanted)
    for rows in batches:
        while rows.height:
            taken, rows = rows.head(room), rows.slice(room)
            waiting.append(compacted(taken))
            room, size = room - taken.height, size + bytes_of(taken)
            if not room or size > budget.REARRANGED_BYTES:
                yield pl.concat(waiting)
                waiting, size, room = [], 0, room or next(wanted, max(heights))
    if waiting:
        yield pl.concat(waiting)


def _in_row_groups(rows: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """Cluster the rows within a file too, so that a lookup skips row groups by any column."""
    groups = math.ceil(rows.height / ROW_GROUP_ROWS)
    if layout.kind == "sortedBy" or len(layout.columns) < 2 or groups < 2:
        return rows
    return rows[pl.concat(layout.split(rows, groups))]
