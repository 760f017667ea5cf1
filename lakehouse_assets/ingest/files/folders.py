"""Hive-style partition columns in folder names, as in day=2026-03-01/part-0.parquet."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from urllib.parse import unquote

import polars as pl

from lakehouse_assets.ingest.names.patterns import split_pattern
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.columns import Columns, loose

FolderValue = tuple[str, str | None]
_NULLS = ("", "__HIVE_DEFAULT_PARTITION__")


def folder_values(name: str, pattern: str = "*", known: Collection[str] = ()) -> list[FolderValue]:
    """The key=value folders of a path that matched `pattern`, outermost first.

    A folder that the pattern spells out is only a location, unless it names a known column.
    """
    root = len(split_pattern(pattern.removeprefix("file://"))[0])
    values = []
    for depth, folder in enumerate([part for part in name.split("/") if part][:-1]):
        key, equals, value = folder.partition("=")
        key, value = (unquote(it, errors="backslashreplace") for it in (key, value))
        if equals and key.strip() and (depth >= root or loose(key) in map(loose, known)):
            values.append((key, None if value in _NULLS else value))
    return values


def with_folder_values(chunk: Chunk, values: Sequence[FolderValue], columns: Columns) -> Chunk:
    """Add the folders' values as text columns. A value in the file itself wins."""
    if not values:
        return chunk
    has, added = chunk.frame.schema, []
    values = list(dict.fromkeys(values))
    names = columns.names_for([key for key, _ in values], "its folders")
    for name, (_, value) in zip(names, values, strict=True):
        if has.get(name, pl.Null) == pl.Null:
            added.append(
                pl.repeat(value, len(chunk.frame), dtype=pl.String, eager=True).alias(name)
            )
        elif has[name] == pl.String and value is not None:
            added.append(chunk.frame[name].fill_null(value))
    return replace(chunk, frame=chunk.frame.with_columns(added))
