"""Reading JSON arrays and JSON Lines, one row for each object."""

from collections.abc import Collection, Iterator, Mapping
from itertools import chain

import polars as pl

from lakehouse_assets.ingest.formats.json.envelope import check_no_envelope, records_at
from lakehouse_assets.ingest.formats.json.flat import read_flat_lines
from lakehouse_assets.ingest.formats.json.keys import Keys
from lakehouse_assets.ingest.formats.json.rows import RowMaker
from lakehouse_assets.ingest.formats.json.sparse import read_sparse_lines
from lakehouse_assets.ingest.schema.chunk import Chunk, chunks_of
from lakehouse_assets.ingest.schema.columns import Columns, loose
from lakehouse_assets.ingest.schema.json.values import Item, Members, Values

_WORTH_A_PATTERN = 64 << 10
_LOOK_AHEAD = 256 << 10


def read_json(
    blocks: Iterator[bytes],
    schema: Mapping[str, pl.DataType],
    columns: Columns,
    records: str | None = None,
    folders: Collection[str] = (),
) -> Iterator[Chunk]:
    """`records` is the dotted path of the rows in each document. The columns of `folders` stay
    text, since a folder's value is yet to fill their nulls.

    Each of three ways, the fastest first, reads on for as long as it can.
    """
    text, keys = _Unread(blocks), Keys(columns)

    def look_ahead(items: Iterator[Item]) -> list[Item]:
        ahead = _first_items(items)
        if ahead and not records and text.line == 1:
            check_no_envelope(*ahead[0][:2], columns.expected)
        shapes = {tuple(key for key, _ in it): at for at, it, _ in ahead if type(it) is Members}
        keys.look_ahead([(shape, f"line {at}") for shape, at in shapes.items()])
        return ahead

    lines = b"" if records else text.whole_lines()
    while lines and (chunk := read_flat_lines(lines, text.line, schema, keys)):
        yield chunk
        lines = text.after(lines)
    if has_looked := lines.partition(b"\n")[0].rstrip().endswith(b"}"):
        look_ahead(iter(Values(text.peeked(), text.line)))
        filled = tuple(map(loose, folders))
        types = {name: it for name, it in schema.items() if not loose(name).startswith(filled)}
        while lines and (chunks := read_sparse_lines(lines, text.line, schema, keys, types)):
            yield from chunks
            lines = text.after(lines)
    values, maker = Values(text.rest(), text.line), RowMaker(keys, schema)
    items = records_at(values, records) if records else iter(values)
    ahead = [] if has_looked else look_ahead(items)
    yield from chunks_of((maker.row(*item) for item in chain(ahead, items)), "line")


class _Unread:
    """The text that is still to be read, and the number of its first line."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._held, self.line = blocks, b"", 1

    def whole_lines(self) -> bytes:
        """About a block of them, or none if they would be too few."""
        self._held += next(self._blocks, b"")
        end = self._held.rfind(b"\n") + 1
        return self._held[:end] if end >= _WORTH_A_PATTERN else b""

    def after(self, lines: bytes) -> bytes:
        """Move past these whole lines, and give the next."""
        self._held, self.line = self._held[len(lines) :], self.line + lines.count(b"\n")
        return self.whole_lines()

    def peeked(self) -> Iterator[bytes]:
        """As `rest`, but what is taken stays unread."""
        yield self._held
        for block in self._blocks:
            self._held += block
            yield block

    def rest(self) -> Iterator[bytes]:
        return chain([self._held] if self._held else [], self._blocks)


def _first_items(items: Iterator[Item]) -> list[Item]:
    first, size = [], 0
    for item in items:
        first.append(item)
        if (size := size + item[2]) > _LOOK_AHEAD:
            break
    return first
