"""Reading JSON arrays and JSON Lines, one row for each object."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import chain
from typing import Any

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.formats.json.envelope import check_no_envelope, records_at
from lakehouse_assets.ingest.formats.json.fast import numbers_of, read_tokens, texts_of
from lakehouse_assets.ingest.formats.json.keys import Keys
from lakehouse_assets.ingest.schema.casts import without_exponent, without_exponents
from lakehouse_assets.ingest.schema.chunk import Chunk, Row, chunks_of
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.json_values import Item, Members, Number, Values, as_text
from lakehouse_assets.model.quoting import quoted

Schema = Mapping[str, pl.DataType]

_WORTH_A_PATTERN = 64 << 10
_LOOK_AHEAD = 256 << 10


class RowMaker:
    """Turns the objects of one file into rows."""

    def __init__(self, columns: Columns | Keys, schema: Schema) -> None:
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


def read_json(
    blocks: Iterator[bytes], schema: Schema, columns: Columns, records: str | None = None
) -> Iterator[Chunk]:
    """`records` is the dotted path of the rows in each document."""
    line, rest, keys = 1, b"", Keys(columns)
    for block in () if records else blocks:
        rest += block
        end = rest.rfind(b"\n") + 1
        chunk = read_flat_lines(rest[:end], line, schema, keys) if end >= _WORTH_A_PATTERN else None
        if chunk is None:
            break
        yield chunk
        line, rest = line + chunk.frame.height, rest[end:]
    maker = RowMaker(keys, schema)
    values = Values(chain([rest] if rest else [], blocks), line)
    items = records_at(values, records) if records else iter(values)
    ahead = _first_items(items)
    if ahead and not records and line == 1:
        check_no_envelope(*ahead[0][:2], columns.expected)
    shapes = {tuple(key for key, _ in it): at for at, it, _ in ahead if type(it) is Members}
    keys.look_ahead([(shape, f"line {at}") for shape, at in shapes.items()])
    yield from chunks_of((maker.row(*item) for item in chain(ahead, items)), "line")


def _first_items(items: Iterator[Item]) -> list[Item]:
    first, size = [], 0
    for item in items:
        first.append(item)
        if (size := size + item[2]) > _LOOK_AHEAD:
            break
    return first


def read_flat_lines(
    block: bytes, line: int, schema: Schema, columns: Columns | Keys
) -> Chunk | None:
    if (found := read_tokens(block)) is None:
        return None
    keys, tokens = found
    texts, exact = {}, {}
    for name, column in zip(columns.names_for(keys, f"line {line}"), tokens, strict=True):
        if (text := texts_of(column)) is None:
            return None
        texts[name] = text
        if name in schema and schema[name].is_numeric():
            numbers = numbers_of(column)
            exact[name] = numbers if schema[name].is_float() else without_exponents(numbers)
    return Chunk(pl.DataFrame(texts), lambda at: f"line {line + at}", exact)
