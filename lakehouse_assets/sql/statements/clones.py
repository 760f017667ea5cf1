"""The CLONE clause of CREATE TABLE."""

import polars as pl

from lakehouse_assets.delta.branching.cloning import clone_table
from lakehouse_assets.delta.log.files import Log
from lakehouse_assets.delta.log.history import past_snapshot
from lakehouse_assets.delta.log.snapshot import find_snapshot
from lakehouse_assets.delta.operations import converting
from lakehouse_assets.errors import ConflictError, DeclarationError
from lakehouse_assets.expressions.parser.tokens import Words
from lakehouse_assets.sql.analyzer.context import Context, naming_table, one_row
from lakehouse_assets.sql.analyzer.queries import StatementCompiler
from lakehouse_assets.sql.analyzer.sources import point_in_time
from lakehouse_assets.sql.statements import definitions
from lakehouse_assets.storage.backoff import attempts

KINDS = ("SHALLOW CLONE", "DEEP CLONE", "CLONE")


def clone(
    words: Words, context: Context, log: Log, *, may_exist: bool, replaces: bool
) -> pl.DataFrame:
    is_deep, name = words.expect(*KINDS) != "SHALLOW CLONE", words.name()
    moment = None
    if words.accept("FOR") or words.sees("VERSION", "TIMESTAMP"):
        moment = words.expect("VERSION AS OF", "TIMESTAMP AS OF").split()[0], words.value()
    given = definitions.read_properties(words) if words.accept("TBLPROPERTIES") else {}
    words.refuse("LOCATION", advice="Name the table by its folder instead, as delta.`path`.")
    words.end()
    origin = context.table(name)
    with naming_table(origin):
        when = point_in_time(StatementCompiler(context), *moment) if moment else (None, None)
        source = past_snapshot(origin, *when)
    with naming_table(log):
        properties = definitions.stored_properties(log.name, given)
        for is_last in attempts():
            if (current := find_snapshot(log)) is None:
                converting.check_vacant(log)
            elif may_exist:
                return _result(0, 0, 0, current.version)
            elif replaces:
                definitions.check_not_a_dataset(current, "replacing it")
            else:
                raise DeclarationError(
                    "the table exists already. Use IF NOT EXISTS, OR REPLACE, or another name."
                )
            try:
                catalog = context.tables.catalog
                made = clone_table(catalog, source, log, current, properties, is_deep=is_deep)
                break
            except ConflictError:
                if is_last:
                    raise
    size, count = sum(file.size for file in source.files), len(source.files)
    return _result(count, size, count * is_deep, made.version)


def _result(files: int, size: int, copied: int, version: int) -> pl.DataFrame:
    return one_row(
        source_table_size=size,
        source_num_of_files=files,
        num_copied_files=copied,
        copied_files_size=size if copied else 0,
        version=version,
    )
