"""The landed files that still hold the rows."""

from collections.abc import Iterator

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.erasure.rows import is_named_after_them
from lakehouse_assets.erasure.search.copies import Search
from lakehouse_assets.errors import BadFileError
from lakehouse_assets.ivm.algebra.nodes import conformed
from lakehouse_assets.model.sources.schema import is_reserved
from lakehouse_assets.model.sources.source import Originals, Source
from lakehouse_assets.refresh.bronze.layouts import twins_for
from lakehouse_assets.state.bronze import BronzeState


def files_holding(
    source: Source, files: Originals, table: Snapshot | None, search: Search
) -> Iterator[str]:
    """Read every file, since bronze forgets a deleted row's file. An unreadable one counts."""
    schema = table.metadata.schema if table else pl.Schema()
    state = BronzeState.of(standing(table).content) or BronzeState()
    twins = twins_for(state.layouts, source, schema)
    known = {name: dtype for name, dtype in schema.items() if not is_reserved(name)}
    by_name = is_named_after_them(pl.Series(list(files), dtype=pl.String), search)
    for (file, read), is_theirs in zip(files.items(), by_name, strict=True):
        named = pl.lit(file).alias("_file")
        chunks = (rows.lazy().with_columns(named) for rows in read(known, twins=twins))
        try:
            if is_theirs or any(any(search.count(conformed(it, schema))) for it in chunks):
                yield file
        except (BadFileError, pl.exceptions.PolarsError):
            yield file
