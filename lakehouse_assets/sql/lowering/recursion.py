"""A recursive query as one opaque step of a Polars plan, which DuckDB runs on whole inputs."""

import re
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field

import duckdb
import polars as pl

from lakehouse_assets.errors import DataError
from lakehouse_assets.expressions.engine import SHARED, Engine
from lakehouse_assets.expressions.lowering.columns import held_type
from lakehouse_assets.expressions.lowering.in_engine import TODAY, inputs_of, meaning_of, unseen_in
from lakehouse_assets.expressions.typing.types import NULL, Type
from lakehouse_assets.expressions.typing.values import Value, columns_of
from lakehouse_assets.ivm.fingerprint.declared import Declared
from lakehouse_assets.model.quoting import foreign
from lakehouse_assets.sql.lowering.frames import Input

_TABLE = "lh_table"


@dataclass(frozen=True, kw_only=True)
class _Recursion(Declared):
    """It gets all its tables as one, in which a column says whose each row is."""

    sql: str = field(repr=False)
    meaning: str
    tables: tuple[tuple[str, tuple[str, ...]], ...]
    result: tuple[tuple[str, Type], ...]

    def __call__(self, columns: Sequence[pl.Series], **_: object) -> pl.Series:
        rows = pl.DataFrame(columns)
        with closing(Engine(SHARED)) as engine:
            try:
                for table, names in self.tables:
                    engine.register(table, rows.filter(pl.col(_TABLE) == table).select(names))
                return engine.rows(self.sql, dict(self.result)).to_struct()
            except DataError as error:
                raise DataError(foreign(error)) from None


def recursive_frame(
    sql: str, columns: Mapping[str, Type], inputs: Mapping[str, Input]
) -> pl.LazyFrame:
    """The rows of DuckDB's SQL, which reads some of `inputs` by their names."""
    whole = Value(sql, NULL)
    read, parts = set(columns_of(whole)), {}
    for table, source in inputs.items():
        if table in read:
            parts[table] = source.rows(
                [n for n in source.columns if n in read] or [*source.columns][:1]
            )
    frames = {table: rows.frame for table, rows in parts.items()}
    tables = {table: tuple(rows.columns) for table, rows in parts.items()}
    if (today := inputs_of(whole).get(TODAY.sql)) is not None:
        day = pl.LazyFrame({_TABLE: [""]}).with_columns(today.alias(TODAY.sql))
        frames["lh_day"], tables["lh_day"] = day, (TODAY.sql,)
        sql = re.sub(
            rf"""('[^']*'|"[^"]*")|{TODAY.sql}""", lambda it: it[1] or "(FROM lh_day)", sql
        )
    result = {name: held_type(dtype) for name, dtype in columns.items()}
    call = _Recursion(
        sql=sql,
        meaning=meaning_of(whole),
        tables=tuple(tables.items()),
        result=tuple(result.items()),
        library=("duckdb", duckdb.__version__),
        unseen=unseen_in(whole),
        obstacle="WITH RECURSIVE is computed from all of its input",
    )
    if not frames and not call.unseen:
        return call([]).struct.unnest().lazy()
    # With a row of no table, the step runs also where all the tables are empty.
    tagged = [frame.with_columns(pl.lit(table).alias(_TABLE)) for table, frame in frames.items()]
    rows = pl.concat([pl.LazyFrame({_TABLE: [""]}), *tagged], how="diagonal")
    names = [_TABLE, *(name for names in tables.values() for name in names)]
    return rows.select(pl.map_batches(names, call, pl.Struct(result))).unnest(_TABLE)
