"""Turning JSON objects into rows, one at a time."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.json.keys import Keys
from lakehouse_assets.ingest.schema.casts import without_exponent
from lakehouse_assets.ingest.schema.chunk import Row
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.json.values import Members, Number, as_text
from lakehouse_assets.model.quoting import quoted


class RowMaker:
    """Turns the objects of one file into rows."""

    def __init__(self, columns: Columns | Keys, schema: Mapping[str, pl.DataType]) -> None:
        self._columns, self._line = columns, 0
        self._numeric = {name: it.is_float() for name, it in schema.items() if it.is_numeric()}
        self._shape = lru_cache(maxsize=1024)(self._shape_of)

    def row(self, line: int, value: Any, size: int) -> Row:
        if type(value) is not Members:
            raise BadFileError(
                f"line {line}: {quoted((as_text(value, line) or 'null')[:40])} is not an object. "
                'Write each row as one, as in {"id": 1}.'
            )
        self._line = line
        keys, values = zip(*value, strict=True) if value else ((), ())
        names, numeric = self._shape(keys)
        texts = [it if isinstance(it, str) else as_text(it, line) for it in values]
        exact = {
            name: values[at] if is_float else without_exponent(values[at])
            for at, name, is_float in numeric
            if type(values[at]) is Number
        }
        return Row(line, names, texts, exact, size)

    def _shape_of(
        self, keys: tuple[str, ...]
    ) -> tuple[tuple[str, ...], list[tuple[int, str, bool]]]:
        names = self._columns.names_for(keys, f"line {self._line}")
        numeric = self._numeric
        return names, [(at, it, numeric[it]) for at, it in enumerate(names) if it in numeric]
