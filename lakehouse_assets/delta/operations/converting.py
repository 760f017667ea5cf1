"""CONVERT TO DELTA: making a Delta table of a folder of Parquet files, in place."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

import polars as pl

from lakehouse_assets.delta.footers import read_footer
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol import partitions, statistics
from lakehouse_assets.delta.protocol.actions import OUR_DATA_FILE, DataFile
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.protocol.schema import stored_schema
from lakehouse_assets.delta.scan.reading import Reader
from lakehouse_assets.delta.transaction.transaction import Transaction
from lakehouse_assets.errors import DataError, DeclarationError, StorageError
from lakehouse_assets.storage.store_protocol import StoredFile

_INDEXED = 32


def convert(
    log: Log,
    partition_types: Mapping[str, Any],
    properties: Mapping[str, str],
    *,
    with_statistics: bool,
) -> int:
    """Return the table's version. A folder that is a Delta table already is left as it is."""
    if (latest := log.listing().latest) >= 0:
        return latest
    stored = sorted(file for file in log.store.walk() if not _is_hidden(file.path))
    if not stored:
        raise DeclarationError(f"{log.name}: there are no Parquet files at {log.store.uri}.")
    files = [_action(log, file, partition_types) for file in stored]
    schema = {**_columns(log, files, partition_types), **partition_types}
    metadata = Metadata.new(log.name, schema, list(partition_types), properties)
    columns = [each for name, each in metadata.columns.items() if name not in partition_types]
    reader = Reader(log, columns[:_INDEXED], "none")

    def described(file: DataFile) -> DataFile:
        stats = json.dumps({"numRecords": read_footer(log, file).parquet.num_rows})
        if with_statistics:
            stats = statistics.describe(reader.scan([file]).collect(), reader.columns)
        return DataFile({**file.action, "stats": stats})

    with Transaction(log, None, metadata) as transaction:
        transaction.swap_files((), map(described, files))
        parameters = {"numFiles": str(len(files)), "partitionedBy": json.dumps([*partition_types])}
        return transaction.commit("CONVERT", parameters).version


def check_vacant(log: Log) -> None:
    """Refuse to create a table in a folder with other files, which its vacuum would delete."""
    names = [name for name in log.store.names("") if not _is_hidden(name)]
    if all("=" in name or OUR_DATA_FILE.fullmatch(name) for name in names):
        names = [file.path for file in log.store.walk() if not _is_hidden(file.path)]
    for name in names:
        if not OUR_DATA_FILE.fullmatch(name):
            raise DeclarationError(
                f"{log.name}: its folder holds {name}, and is not a Delta table. Use an empty "
                "folder, or CONVERT TO DELTA."
            )


def _is_hidden(path: str) -> bool:
    if "_delta_log" in path.split("/")[1:]:
        return False  # Another table's: its files must not be taken for this one's.
    return any(part.startswith(("_", ".")) and "=" not in part for part in path.split("/"))


def _action(log: Log, file: StoredFile, types: Mapping[str, Any]) -> DataFile:
    folders = [folder.partition("=") for folder in file.path.split("/")[:-1]]
    if [unquote(name).lower() for name, _, _ in folders] != [name.lower() for name in types]:
        raise DeclarationError(
            f"{log.name}: {file.path} does not lie in folders named for the partition columns "
            f"{list(types)}. Name each level, in order, as in PARTITIONED BY (day DATE)."
        )
    values = {}
    for (name, dtype), (_, _, written) in zip(types.items(), folders, strict=True):
        text = None if written == partitions.NULL_FOLDER else unquote(written)
        try:
            value = partitions.from_text([text], dtype).item()
            is_exact = not text or _is_written_as(text, value, dtype)
        except (ValueError, StorageError, pl.exceptions.PolarsError):
            is_exact = False
        if not is_exact:
            raise DataError(
                f'{log.name}: the folder of {file.path} gives "{name}" a value that is no {dtype}. '
                "Give the column another type."
            )
        values[name] = partitions.to_text(log.name, name, value)
    return DataFile(
        {
            "path": quote(file.path, safe="/="),
            "partitionValues": values,
            "size": file.size,
            "modificationTime": file.modified_ms,
        }
    )


def _is_written_as(text: str, value: Any, dtype: Any) -> bool:
    if dtype == pl.Boolean:
        return text.lower() in ("true", "false")
    return bool(not dtype.is_decimal() or type(value)(text) == value)


def _columns(log: Log, files: list[DataFile], left_out: Mapping[str, Any]) -> dict[str, Any]:
    """The union of the files' columns, each of which must have one type in all of them."""
    found: dict[str, Any] = {}
    partition_names = {name.lower() for name in left_out}
    for file in files:
        footer = read_footer(log, file)
        given = {n: t for n, t in footer.polars.items() if n.lower() not in partition_names}
        if footer.has_int96:
            instant = pl.Datetime("us", "UTC")
            given = {n: instant if t == pl.Datetime("ns") else t for n, t in given.items()}
        for name, dtype in stored_schema(log.name, given).items():
            if re.search(r"\bUInt|\bInt128|\bFloat16|time_unit='ns'", str(given[name])):
                raise DataError(
                    f'{log.name}: column "{name}" of {file.path} is {given[name]}, which Delta '
                    "does not have. Read the files and pass them to create() instead."
                )
            if found.setdefault(name, dtype) != dtype:
                raise DataError(
                    f'{log.name}: column "{name}" is {dtype} in {file.path}, and {found[name]} in '
                    "an earlier file. Write them again with one type."
                )
    return found
