"""A landed file into rows."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.change_events.debezium import EVENT_COLUMNS
from lakehouse_assets.ingest.files.folders import FolderValue, folder_values, with_folder_values
from lakehouse_assets.ingest.files.landing import LandedFile, open_file
from lakehouse_assets.ingest.files.readers import READERS, Reading
from lakehouse_assets.ingest.formats.archives import members
from lakehouse_assets.ingest.formats.compression import first_bytes, seekable
from lakehouse_assets.ingest.formats.detection import archive_kind, format_of, tells_format
from lakehouse_assets.ingest.formats.summary_rows import data_rows
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.twins import Twins, possible_twins
from lakehouse_assets.ingest.schema.typed import Typer
from lakehouse_assets.model.sources.files import WORKBOOKS, Files, Format

_TABLES = ("csv", "tsv", *WORKBOOKS)


class _Part(NamedTuple):
    """The file itself, or a member of it if it is an archive."""

    name: str
    kind: Format
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    folders: list[FolderValue]
    place: str = ""


def read_file(
    source: Files,
    file: LandedFile,
    known: Mapping[str, pl.DataType],
    on_chunk: Callable[[str, Chunk], None] | None = None,
    withheld: Collection[str] = (),
    as_sent: Collection[str] = (),
    twins: Twins | None = None,
) -> Iterator[pl.DataFrame]:
    """Give the file's rows in chunks: its data columns, then `_row` and `_rescued`.

    `known` has the table's data columns, to which headers in another spelling are mapped. Chunks
    may differ in their columns. A `BadFileError` can come after some have been given. `on_chunk`
    sees each chunk and its format before it is typed. `withheld` are folder columns to leave out,
    and the columns in `as_sent` keep Debezium's encoding. `twins` learns from the file.
    """
    if not file.size:
        return
    twins = twins or Twins(source, possible_twins(known))
    expansion, names, before = limits.Expansion(file.size), [*(source.schema or ()), *known], 0
    folders = [
        it for it in folder_values(file.name, source.pattern, names) if it[0] not in withheld
    ]
    with _naming(f"{file.name}: "), _parts(source, file, folders, expansion) as (first, parts):
        for part in parts:
            count, held = 0, dict.fromkeys(names)
            with _naming(part.place), ExitStack() as stack:
                stream = first or stack.enter_context(part.open())
                for rows in _rows(source, part, stream, names, expansion, on_chunk, as_sent, twins):
                    count, held = count + rows.height, held | dict.fromkeys(rows.columns)
                    yield rows.with_columns(pl.col("_row") + before) if before else rows
            names, before = list(held), before + count


@contextmanager
def _parts(
    source: Files, file: LandedFile, folders: list[FolderValue], expansion: limits.Expansion
) -> Iterator[tuple[IO[bytes] | None, list[_Part]]]:
    """A file that is no archive comes with its open stream, which may have been downloaded."""
    with open_file(file) as stream:
        start = first_bytes(stream)
        archive = archive_kind(file.name, source.format, start)
        if archive is None:
            kind = format_of(file.name, source.format, start)
            yield stream, [_Part(file.name, kind, partial(open_file, file), folders)]
            return
        with (
            seekable(stream, expansion) as whole,
            members(archive, whole, source.order, expansion) as copies,
        ):
            parts = []
            for name, path in copies:
                place, opened = f'member "{name}": ', partial(_open, path)
                with _naming(place), opened() as member:
                    if not (start := first_bytes(member)):
                        continue
                    # pandas gives the member of a tar archive the archive's own name.
                    told = name if tells_format(name) else ""
                    if archive_kind(told, source.format, start):
                        raise BadFileError("it is an archive too. Deliver it on its own.")
                    kind = format_of(told or file.name, source.format, start)
                parts.append(_Part(name, kind, opened, folders + folder_values(name), place))
            yield None, parts


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _rows(
    source: Files,
    part: _Part,
    stream: IO[bytes],
    names: list[str],
    expansion: limits.Expansion,
    on_chunk: Callable[[str, Chunk], None] | None,
    as_sent: Collection[str],
    twins: Twins,
) -> Iterator[pl.DataFrame]:
    is_events = source.format in ("debezium", "dms")
    typed = {name for name, dtype in (source.schema or {}).items() if dtype != pl.String}

    def opened(stream: IO[bytes], expansion: limits.Expansion) -> Reading:
        columns = Columns(names, EVENT_COLUMNS if is_events else (), twins)
        # A header in another spelling finds them.
        columns.names_for(source.columns or (), "columns")
        return Reading(part.name, stream, source, columns, expansion, as_sent)

    def as_written() -> Iterator[Chunk]:
        with part.open() as again:
            yield from READERS[part.kind](opened(again, expansion.anew()))

    def chunks(stream: IO[bytes], expansion: limits.Expansion) -> Iterator[Chunk]:
        reading = opened(stream, expansion)
        read = READERS[part.kind](reading)
        for chunk in data_rows(read, as_written, typed) if part.kind in _TABLES else read:
            yield with_folder_values(chunk, part.folders, reading.columns)

    def reread() -> Iterator[Chunk]:
        with part.open() as again:
            yield from chunks(again, expansion.anew())

    typer = Typer(source, reread)
    header, has_rows = None, False
    for chunk in chunks(stream, expansion):
        if on_chunk:
            on_chunk(part.kind, chunk)
        if chunk.frame.height:
            has_rows = True
            yield from map(typer.rows, _bounded(chunk, len(source.schema or ())))
        else:
            header = chunk
    if header and not has_rows:
        yield typer.rows(header)


def _bounded(chunk: Chunk, declared: int) -> Iterator[Chunk]:
    """A block of very short rows grows manyfold as columns."""
    step = max(1, 3 * limits.CHUNK_CELLS // (max(chunk.frame.width, declared) + 2))
    for start in range(0, chunk.frame.height, step):
        yield chunk.slice(start, step)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except BadFileError as error:
        raise BadFileError(f"{place}{error}") from error.__cause__
