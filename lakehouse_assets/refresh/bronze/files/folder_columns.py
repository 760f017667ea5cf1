"""Folder columns that a bronze table must not gain, because its earlier rows would lack them."""

import re

import polars as pl

from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ingest.files.folders import folder_values
from lakehouse_assets.ingest.files.found import LandedFile
from lakehouse_assets.ingest.schema.columns import loose
from lakehouse_assets.model.sources.files import FileOptions
from lakehouse_assets.refresh.steps.target import Target


class WithheldColumns:
    """Finds the `key=value` folder columns that the table's earlier rows were loaded without."""

    def __init__(self, target: Target, source: FileOptions) -> None:
        self._target, self._source = target, source
        self._decided: dict[str, bool] = {}

    def of(self, file: LandedFile) -> set[str]:
        values = folder_values(file.name, self._source.pattern, self._source.schema or ())
        for key, _ in values:
            if key not in self._decided:
                self._decided[key] = self._was_left_out(key)
        return {key for key, _ in values if self._decided[key]}

    def _was_left_out(self, key: str) -> bool:
        snapshot = self._target.snapshot
        held = snapshot.metadata.schema if snapshot else {}
        if snapshot is None or "_file" not in held or loose(key) in map(loose, held):
            return False
        folder = f"(^|/){pl.escape_regex(key)}=[^/]*/"
        earlier = scan(snapshot, ["_file"]).filter(pl.col("_file").str.contains(folder))
        if earlier.head(1).collect().is_empty():
            return False
        if loose(key) in map(loose, self._source.schema or ()):
            raise DeclarationError(
                f'{self._target.name}: schema names "{key}", which stands in folder names, but '
                "the table holds rows that were loaded without it. Leave it out of schema and "
                f'take it in silver, with pl.col("_file").str.extract("{re.escape(key)}=([^/]*)"), '
                "or give this dataset another name to load the files afresh."
            )
        return True
