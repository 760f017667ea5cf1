"""Writing a snapshot's Avro manifests. This is the only importer of pyiceberg."""

import io
import secrets
from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
import xxhash
from pyiceberg import manifest as avro
from pyiceberg.conversions import to_bytes
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.typedef import Record

from lakehouse_assets.delta.footers import stored_rows
from lakehouse_assets.delta.iceberg.compatibility import check_files
from lakehouse_assets.delta.iceberg.folder import FOLDER
from lakehouse_assets.delta.iceberg.schema import Shape
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol import statistics
from lakehouse_assets.delta.protocol.actions import DataFile
from lakehouse_assets.storage.store_protocol import Store

_FILES_A_MANIFEST = 64


def write_manifests(
    snapshot: Snapshot, shape: Shape, snapshot_id: int, earlier_list: str | None
) -> list[str]:
    """Return the names of the manifest list and its manifests, reusing `earlier_list`'s."""
    store = snapshot.log.store
    earlier: Any = earlier_list and _AvroFile(store, earlier_list)
    reusable = {
        _name(each).split("-")[1]: each
        for each in (avro.read_manifest_list(earlier) if earlier_list else ())
        if each.partition_spec_id == shape.spec["spec-id"]
    }
    manifests = []
    for run in _runs(snapshot.files):
        digest = xxhash.xxh3_128_hexdigest("\n".join(file.path for file in run).encode())
        manifests.append(
            reusable.get(digest) or _write_manifest(snapshot, shape, snapshot_id, run, digest)
        )
    output: Any = _AvroFile(store, _new_name(snapshot, "list"))
    sequence = snapshot.version + 1
    with avro.write_manifest_list(2, output, snapshot_id, None, sequence, "deflate") as writer:
        if manifests:
            writer.add_manifests(manifests)
    return [output.name, *map(_name, manifests)]


def _runs(files: Sequence[DataFile]) -> Iterator[Sequence[DataFile]]:
    """Group files into manifests, cut by the paths' hashes, so that a change alters few groups."""
    start = 0
    for end, file in enumerate(files, 1):
        if end == len(files) or not xxhash.xxh32_intdigest(file.path.encode()) % _FILES_A_MANIFEST:
            yield files[start:end]
            start = end


def _new_name(snapshot: Snapshot, content: str) -> str:
    return f"{snapshot.version}-{content}-{secrets.token_hex(6)}.avro"


def _name(manifest: avro.ManifestFile) -> str:
    return manifest.manifest_path.rpartition("/")[2]


def _write_manifest(
    snapshot: Snapshot, shape: Shape, snapshot_id: int, files: Sequence[DataFile], digest: str
) -> avro.ManifestFile:
    check_files(snapshot, files)
    schema, spec = Schema.model_validate(shape.schema), PartitionSpec.model_validate(shape.spec)
    output: Any = _AvroFile(snapshot.log.store, _new_name(snapshot, digest))
    # pyiceberg would compress each entry by itself, which saves little.
    with avro.write_manifest(2, spec, schema, output, snapshot_id, "null") as writer:
        for entry in _entries(snapshot, schema, files):
            writer.add(avro.ManifestEntry.from_args(data_file=entry))
    return writer.to_manifest_file()


def _entries(
    snapshot: Snapshot, schema: Schema, files: Sequence[DataFile]
) -> Iterator[avro.DataFile]:
    metadata = snapshot.metadata
    flat: dict[str, Any] = {it.name: it for it in schema.fields if it.field_type.is_primitive}
    lows, highs, partitions = {}, {}, {}
    for name in flat:
        is_partition = name in metadata.partition_by
        found = statistics.bounds(files, metadata.columns[name], partition=is_partition)
        if is_partition:
            partitions[name] = _plain(found[statistics.LOW])
        lows[name] = _plain(found[statistics.LOW], zero=-0.0)
        highs[name] = _plain(found[statistics.HIGH], zero=0.0)

    def encoded(side: dict[str, list[Any]], index: int) -> dict[int, bytes]:
        return {
            field.field_id: to_bytes(field.field_type, side[name][index])
            for name, field in flat.items()
            # Some readers take one bound as a promise of the other.
            if lows[name][index] is not None and highs[name][index] is not None
        }

    for index, file in enumerate(files):
        rows, stated = stored_rows(snapshot.log, file), file.statistics.get("nullCount") or {}
        nulls = {it.field_id: stated[n] for n, it in flat.items() if isinstance(stated.get(n), int)}
        yield avro.DataFile.from_args(
            content=avro.DataFileContent.DATA,
            file_path=snapshot.log.store.url(file.path),
            file_format=avro.FileFormat.PARQUET,
            partition=Record(*(partitions[name][index] for name in metadata.partition_by)),
            record_count=rows,
            file_size_in_bytes=file.size,
            value_counts=dict.fromkeys(nulls, rows),
            null_value_counts=nulls,
            lower_bounds=encoded(lows, index),
            upper_bounds=encoded(highs, index),
        )


def _plain(values: pl.Series, zero: float | None = None) -> list[Any]:
    """Values for pyiceberg. `zero` is for bounds: to Iceberg, -0.0 < 0.0, and NaN is no bound."""
    if zero is not None and values.dtype.is_float():
        return [zero if value == 0 else value for value in values.fill_nan(None)]
    return (values.to_physical() if values.dtype.is_temporal() else values).to_list()


class _AvroFile:
    """pyiceberg's file and stream interfaces, over our store and its credentials."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._path, self._written = store, f"{FOLDER}/{name}", bytearray()
        self.name, self.location = name, store.url(self._path)

    def __len__(self) -> int:
        return len(self._written)

    def open(self) -> io.BytesIO:
        return io.BytesIO(self._store.read(self._path))

    def create(self, overwrite: bool) -> "_AvroFile":
        return self

    def write(self, content: bytes) -> None:
        self._written += content

    def close(self) -> None:
        self._store.write(self._path, bytes(self._written))
        self._store.sync(self._path)
