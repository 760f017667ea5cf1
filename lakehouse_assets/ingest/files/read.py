"""Reading a landed file, or each member of an archive, into typed rows."""

from collections.abc import Callable, Collection, Generator, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.change_events.debezium import EVENT_COLUMNS
from lakehouse_assets.ingest.files.folders import FolderValue, folder_values, with_folder_values
from lakehouse_assets.ingest.files.found import LandedFile
from lakehouse_assets.ingest.files.landing import open_file
from lakehouse_assets.ingest.files.readers import READERS, Reading
from lakehouse_assets.ingest.formats.archives import members
from lakehouse_assets.ingest.formats.compression import first_bytes, seekable
from lakehouse_assets.ingest.formats.detection import archive_kind, format_of, tells_format
from lakehouse_assets.ingest.formats.libraries import located
from lakehouse_assets.ingest.formats.summary_rows import data_rows
from lakehouse_assets.ingest.schema import limits
from lakehouse_assets.ingest.schema.chunk import Chunk
from lakehouse_assets.ingest.schema.columns import Columns
from lakehouse_assets.ingest.schema.twins import Twins, possible_twins
from lakehouse_assets.ingest.schema.typed import Typer
from lakehouse_assets.model.sources.files import WORKBOOKS, FileOptions, Format

_TABLES = ("csv", "tsv", *WORKBOOKS)
_Opener = Callable[[], AbstractContextManager[IO[bytes]]]


class _Part(NamedTuple):
    """The file itself, or a member of it if it is an archive."""

    name: str
    kind: Format
    open: _Opener
    """For the first pass, which reuses an open or downloaded file."""
    reopen: _Opener
    folders: list[FolderValue]
    place: str = ""


def read_file(
    source: FileOptions,
    file: LandedFile,
    known: Mapping[str, pl.DataType],
    on_chunk: Callable[[str, Chunk], None] | None = None,
    withheld: Collection[str] = (),
    as_sent: Collection[str] = (),
    twins: Twins | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield the file's rows in chunks: its data columns, then `_row` and `_rescued`.

    `known` has the table's data columns, to which headers in another spelling are mapped. Chunks
    may differ in their columns. A `BadFileError` can come after some have been given. `on_chunk`
    sees each chunk and its format before it is typed. `withheld` are folder columns to leave out,
    and the columns in `as_sent` keep Debezium's encoding. `twins` is updated in place.
    """
    if not file.size:
        return
    twins = twins or Twins(source, possible_twins(known))
    expansion, names, before = limits.Expansion(file.size), [*(source.schema or ()), *known], 0
    folders = [
        it for it in folder_values(file.name, source.pattern, names) if it[0] not in withheld
    ]
    reserved = EVENT_COLUMNS if source.format in ("debezium", "dms") else ()
    declared = limits.cells_in((source.schema or {}).values())
    typed = {name for name, dtype in (source.schema or {}).items() if dtype != pl.String}

    def chunks(
        part: _Part, *, again: bool = False, raw: bool = False
    ) -> Generator[Chunk, None, None]:
        """One pass over a part. `raw` keeps summary rows and adds no folder columns."""
        with (part.reopen if again else part.open)() as stream:
            columns = Columns(names, reserved, twins)
            columns.names_for(source.columns or (), "columns")  # So other spellings map to them.
            counted = expansion.anew() if again else expansion
            keys = [key for key, _ in part.folders]
            reading = Reading(part.name, stream, source, columns, counted, as_sent, keys)
            read = READERS[part.kind](reading)
            if part.kind in _TABLES and not raw:
                read = data_rows(read, partial(chunks, part, again=True, raw=True), typed)
            for chunk in read:
                yield chunk if raw else with_folder_values(chunk, part.folders, columns)

    with located(f"{file.name}: "), _parts(source, file, folders, expansion) as parts:
        for part in parts:
            count, held = 0, dict.fromkeys(names)
            typer = Typer(source, partial(chunks, part, again=True))
            with located(part.place), closing(chunks(part)) as read:
                for chunk in _batches(read, part.kind, on_chunk, declared):
                    rows = typer.rows(chunk)
                    count, held = count + rows.height, held | dict.fromkeys(rows.columns)
                    yield rows.with_columns(pl.col("_row") + before) if before else rows
            names, before = list(held), before + count


@contextmanager
def _parts(
    source: FileOptions, file: LandedFile, folders: list[FolderValue], expansion: limits.Expansion
) -> Iterator[list[_Part]]:
    with open_file(file) as stream:
        start = first_bytes(stream)
        archive = archive_kind(file.name, source.format, start)
        if archive is None:
            kind = format_of(file.name, source.format, start)
            again = partial(open_file, file)
            yield [_Part(file.name, kind, lambda: nullcontext(stream), again, folders)]
            return
        with (
            seekable(stream, expansion) as whole,
            members(archive, whole, source.order, expansion) as copies,
        ):
            parts = []
            for name, path in copies:
                place, opened = f'member "{name}": ', partial(_open, path)
                with located(place), opened() as member:
                    if not (start := first_bytes(member)):
                        continue
                    # pandas gives the member of a tar archive the archive's own name.
                    told = name if tells_format(name) else ""
                    if archive_kind(told, source.format, start):
                        raise BadFileError("it is an archive too. Deliver it on its own.")
                    kind = format_of(told or file.name, source.format, start)
                parts.append(
                    _Part(name, kind, opened, opened, folders + folder_values(name), place)
                )
            yield parts


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def _batches(
    chunks: Iterator[Chunk], kind: str, on_chunk: Callable[[str, Chunk], None] | None, declared: int
) -> Iterator[Chunk]:
    """Slice the chunks to a bounded number of cells. A part with no rows yields its header."""
    header, has_rows = None, False
    for chunk in chunks:
        if on_chunk:
            on_chunk(kind, chunk)
        step = limits.rows_at_once(max(chunk.frame.width, declared))
        yield from (chunk.slice(start, step) for start in range(0, chunk.frame.height, step))
        has_rows |= chunk.frame.height > 0
        header = None if has_rows else chunk
    if header:
        yield header
