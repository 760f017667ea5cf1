"""Creating a table from a Polars frame or schema."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from lakehouse_assets.delta.features.constraints import check_rows
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.transaction.transaction import Rows, Transaction
from lakehouse_assets.errors import DeclarationError, TableExistsError


def create_table(
    log: Log,
    frame_or_schema: Rows | Mapping[str, Any],
    partition_by: Sequence[str],
    properties: Mapping[str, str],
    cluster_by: Sequence[str] = (),
) -> None:
    if log.listing().latest >= 0:
        raise TableExistsError(
            f"{log.name}: the table exists already. Open it with table(), or use another name."
        )
    if isinstance(frame_or_schema, Mapping):
        try:
            rows: Rows = pl.DataFrame(schema=frame_or_schema)
        except TypeError as error:
            raise DeclarationError(
                f'{log.name}: a schema has Polars types, as in {{"id": pl.Int64}} ({error}). '
                "For rows, pass a pl.DataFrame."
            ) from None
    elif isinstance(frame_or_schema, pl.DataFrame | pl.LazyFrame):
        rows = frame_or_schema
    else:
        raise DeclarationError(
            f"{log.name}: pass a Polars frame or schema, not a {type(frame_or_schema).__name__}."
        )
    metadata = Metadata.new(log.name, rows.collect_schema(), partition_by, properties)
    # A constraint that cannot be evaluated would refuse every later write.
    check_rows(metadata, pl.DataFrame(schema=metadata.schema))
    with Transaction(log, None, metadata) as transaction:
        transaction.cluster_by(cluster_by)
        transaction.insert(rows)
        transaction.commit("CREATE TABLE")
