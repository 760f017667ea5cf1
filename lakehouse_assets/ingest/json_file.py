"""JSON arrays and JSON Lines: one object, one row."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.casts import without_exponent
from lakehouse_assets.ingest.chunk import Chunk, Row, chunks_of
from lakehouse_assets.ingest.columns import Columns
from lakehouse_assets.ingest.json_values import Members, Number, Values, as_text

Schema = Mapping[str, pl.DataType]


class RowMaker:
    """Turns the objects of one file into rows."""

    def __init__(self, columns: Columns, schema: Schema) -> None:
        self._columns, self._line = columns, 0
        self._numeric = {name: it.is_float() for name, it in schema.items() if it.is_numeric()}
        self._shape = lru_cache(maxsize=1024)(self._shape_of)

    def row(self, line: int, value: Any, size: int) -> Row:
        if type(value) is not Members:
            raise BadFileError(
                f"line {line}: {(as_text(value, line) or 'null')[:40]!r} is not an object. "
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


def read_json(blocks: Iterator[bytes], schema: Schema, columns: Columns) -> Iterator[Chunk]:
    maker = RowMaker(columns, schema)
    return chunks_of((maker.row(*item) for item in Values(blocks)), "line")
