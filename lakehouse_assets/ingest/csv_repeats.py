"""A header that comes again further down, as in exports that were joined into one file."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ingest.chunk import Chunk
from lakehouse_assets.ingest.columns import loose

# A byte-order mark before a quoted name leaves its quotes in the field.
_AROUND = ' \t\ufeff"'


def without_headers(chunk: Chunk, headers: Sequence[str | None], *, is_typed: bool) -> Chunk:
    """Leave out the rows that repeat the header. `is_typed` says that no column is text."""
    names = [loose((it or "").strip(_AROUND)) for it in headers]
    named = [at for at, name in enumerate(names) if name]
    if not named or not chunk.frame.height:
        return chunk
    spellings = [(headers[at] or "").strip(_AROUND).lower() for at in named]
    first = chunk.frame[:, named[0]]
    repeats = []
    for at in first.str.strip_chars(_AROUND).str.to_lowercase().is_in(spellings).arg_true():
        row = [loose((it or "").strip(_AROUND)) for it in chunk.frame.row(at)]
        # In a lone column of words, the header's word may be a value too.
        if row == names and (len(named) > 1 or is_typed or first[at].startswith("\ufeff")):
            repeats.append(at)
        elif row != names and sorted(row) == sorted(names):
            raise BadFileError(
                f"{chunk.place(at)}: the header comes again, with its columns in another order. "
                "Deliver each export as a file of its own."
            )
    if not repeats:
        return chunk
    rows = pl.int_range(chunk.frame.height, eager=True)
    kept = rows.filter(~rows.is_in(repeats))
    return replace(chunk, frame=chunk.frame[kept], place=lambda at: chunk.place(kept[at]))
