"""Warnings about a table's columns, each given by the load that first meets its cause."""

from lakehouse_assets.ingest.postgres.catalog import SourceTable
from lakehouse_assets.ingest.postgres.values import is_number_as_text
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.state.postgres import PostgresCursor


def numbers_as_text(before: PostgresCursor, after: PostgresCursor, source: Source) -> list[str]:
    known = {*(it.name for it in before.shape.columns), *(source.schema or ())}
    return [
        f'no decimal holds every value of the numeric "{it.name}", so it is text, which sorts 9 '
        f'after 10. To compute with it, pass schema={{"{it.name}": pl.Decimal(38, 9)}}.'
        for it in after.shape.columns
        if it.name not in known and is_number_as_text(it.type, it.modifier)
    ]


def left_out(before: PostgresCursor, after: PostgresCursor, table: SourceTable) -> list[str]:
    kept = {it.number for it in after.shape.columns}
    dropped = [it.name for it in before.shape.columns if it.number not in kept]
    said = [f'"{it}" was dropped from {table.name}, and is null from now on.' for it in dropped]
    if before.shape.oid != after.shape.oid:
        return [
            f'the log lacks the generated column "{it}", so it is left out.'
            for it in table.unpublished
        ]
    return said
