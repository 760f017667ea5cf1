"""Finding the new rows of a loaded file that has grown.

Its earlier bytes are read again on their own. Rows that they give, and that the whole file does
not, came of a file that was half written, wherever the cut fell.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Literal, NamedTuple

import polars as pl
import xxhash

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.files.found import LandedFile
from lakehouse_assets.ingest.files.landing import content, digest, open_file, stand_in
from lakehouse_assets.ingest.formats.compression import codec_of, first_bytes
from lakehouse_assets.ingest.formats.csv.grammar import may_end_in_quotes
from lakehouse_assets.ingest.formats.detection import format_of
from lakehouse_assets.ingest.formats.summary_rows import TOTAL
from lakehouse_assets.model.sources.files import FileOptions
from lakehouse_assets.model.sources.schema import DateOrder
from lakehouse_assets.state.sources import LedgerEntry

Read = Callable[[FileOptions, LandedFile], Iterator[pl.DataFrame]]

_HEAD_BYTES = 512 << 10
"""More than a reader looks at to find the header and the separator."""
_SEARCHED_BYTES = 1 << 20
_READINGS: tuple[tuple[Literal[".", ","], DateOrder], ...] = (
    (".", "dmy"),
    (",", "mdy"),
    (".", "ymd"),
)
_ROW = pl.col("_row")
_TOTAL_LINE = re.compile(rf"(?im)^[^\w\n{{]*(?:{TOTAL})\b".encode())


class Growth(NamedTuple):
    kept: int
    """How many of the loaded rows are right."""
    loaded: int
    file: LandedFile
    """What to read for the rows that follow those."""
    shift: int
    """What to add to their `_row`."""

    @property
    def is_cut(self) -> bool:
        return self.kept < self.loaded

    def new_rows(self, chunks: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
        for rows in chunks:
            if (new := rows.with_columns(_ROW + self.shift).filter(self.kept < _ROW)).height:
                yield new


def growth_of(
    stack: ExitStack,
    source: FileOptions,
    read: Read,
    file: LandedFile,
    base: LedgerEntry,
    loaded: int | None,
) -> Growth:
    """Compare `file` with its start `base`, which gave `loaded` rows if that is known."""
    assert base.size is not None
    if loaded is not None and (quick := _by_its_tail(stack, source, read, file, base, loaded)):
        return quick
    is_unpacked = digest(file, base.size) != base.digest
    with stand_in(file, content(file, base.size, unpacked=is_unpacked)) as earlier:
        try:
            before = _hashes(read(source, earlier))
        except BadFileError:
            if loaded is None:
                raise
            # The declaration has changed since, so only the last line break can tell.
            kept = max(loaded - (not ends_a_line(earlier)), 0)
            return Growth(kept, loaded, file, 0)
    # The bytes gave more or fewer rows if they were read by other rules. A count that comes from
    # the table is too low if its last rows were deleted.
    same, shift = _agreeing(before, read(source, file)), (loaded or 0) - len(before)
    shift = max(shift, 0) if base.rows is None else shift
    return Growth(max(same + shift, 0), len(before) + shift, file, shift)


def ends_a_line(file: LandedFile) -> bool:
    """Whether a file of text ends in a line break. It is true of any other kind."""
    with open_file(file) as stream:
        if codec_of(stream) or not file.size:
            return True
        stream.seek(max(file.size - 4, 0))
        return stream.read().rstrip(b"\0").endswith((b"\n", b"\r"))


def size_of(entry: LedgerEntry, file: LandedFile, rows: int) -> int | None:
    """Find the size of an old entry that has none, from its digest and its count of rows.

    Each line's end is tried, and each byte from the line on which the last row can begin.
    """
    hashed, size, budget = xxhash.xxh3_128(), 0, _SEARCHED_BYTES
    for block in content(file):
        for line in block.splitlines(keepends=True):
            is_near = rows <= 1 and budget > 0
            for piece in (line[at : at + 1] for at in range(len(line))) if is_near else [line]:
                if hashed.hexdigest() == entry.digest:
                    return size
                hashed.update(piece)
                size += len(piece)
            rows, budget = rows - 1, budget - len(line) * is_near
    return size if hashed.hexdigest() == entry.digest else None


def _by_its_tail(
    stack: ExitStack,
    source: FileOptions,
    read: Read,
    file: LandedFile,
    base: LedgerEntry,
    loaded: int,
) -> Growth | None:
    """A fast path that reads only the first lines and the new ones. None where it is unsafe."""
    assert base.size is not None
    if base.size < 2 * _HEAD_BYTES or not _is_plain_lines(source, file):
        return None
    with open_file(file) as stream:
        head = stream.read(_HEAD_BYTES)
        head = head[: head.rfind(b"\n") + 1]
        stream.seek(base.size - 1)
        # Quotes that are not paired may join lines, and zeros mean wider characters.
        is_open = may_end_in_quotes(content(file, base.size), source.quote or '"')
        if stream.read(1) != b"\n" or not head or b"\0" in head or is_open:
            return None
        # Whether a row is a total depends on all the rows above it.
        stream.seek(base.size - _HEAD_BYTES // 8)
        if any(
            map(_TOTAL_LINE.search, iter(lambda: stream.read(1 << 20) + stream.readline(), b""))
        ):
            return None
        stream.seek(base.size)
        tail = iter(lambda: stream.read(1 << 20), b"")
        short = stack.enter_context(stand_in(file, chain([head], tail)))
    # The lines between may show how numbers and dates are written, so that must not matter.
    readings = [
        replace(
            source, decimal_mark=source.decimal_mark or mark, date_order=source.date_order or it
        )
        for mark, it in _READINGS
    ]
    with suppress(BadFileError), stand_in(file, [head]) as start:
        before, after = _hashes(read(source, start)), _hashes(read(source, short))
        others = (_hashes(read(it, short)) for it in (readings if source.schema else ()))
        is_sure = all(it[len(before) :].equals(after[len(before) :]) for it in others)
        if is_sure and after.head(len(before)).equals(before):
            return Growth(loaded, loaded, short, loaded - len(before))
    return None


def _is_plain_lines(source: FileOptions, file: LandedFile) -> bool:
    """Whether each line can be read alone, which change events and escaped quotes cannot."""
    with suppress(BadFileError), open_file(file) as stream:
        kind = format_of(file.name, source.format, first_bytes(stream))
        is_plain = codec_of(stream) is None and not (source.records or source.escape)
        return is_plain and kind in ("csv", "tsv", "jsonl")
    return False


def _agreeing(before: pl.Series, chunks: Iterator[pl.DataFrame]) -> int:
    """How many of the first rows have these hashes."""
    count = 0
    while count < len(before) and (chunk := list(islice(chunks, 1))):
        now = _hashes(chunk).head(len(before) - count)
        if len(differing := (now != before.slice(count, len(now))).arg_true()):
            return count + int(differing[0])
        count += len(now)
    return count


def _hashes(chunks: Iterable[pl.DataFrame]) -> pl.Series:
    """Hash each row. A column that is null counts as one that is absent."""
    hashes = pl.Series("hash", dtype=pl.UInt64)
    for rows in chunks:
        values = (
            pl.when(pl.col(name).is_not_null())
            .then(pl.struct(pl.col(name)).hash(xxhash.xxh32_intdigest(name.encode())))
            .otherwise(0)
            for name, dtype in rows.schema.items()
            if name != "_row" and dtype != pl.Null
        )
        hashes.append(rows.select(pl.reduce(pl.Series.__xor__, [*values])).to_series())
    return hashes
