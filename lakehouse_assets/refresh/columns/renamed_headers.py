"""Refusing a function that reads a bronze column whose header seems to have been renamed."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.delta.state.files import MissingStateError, standing
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ivm.algebra.view_plan import ViewPlan
from lakehouse_assets.ivm.query import call, read_query
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.steps.renames import listed
from lakehouse_assets.refresh.streaming.inputs.new_rows import input_schemas
from lakehouse_assets.state.bronze import BronzeState, HeaderChange


def check_headers(dataset: Dataset, inputs: Sequence[Snapshot]) -> None:
    """Raise if the function reads a header that later files lack, but not its replacement."""
    for declared, source in zip(dataset.inputs, inputs, strict=True):
        renames: Sequence[HeaderChange] = ()
        schema = source.metadata.schema
        with suppress(MissingStateError):
            if declared.kind in ("bronze", "external"):
                renames = (
                    BronzeState.of(standing(source).content) or BronzeState()
                ).layouts.renames
        declared_columns = (declared.source and declared.source.schema) or {}
        named = {it for rename in renames for it in (*rename.went, *rename.came)}
        read = _read(dataset, inputs, source, named) if named else set()
        for rename in renames:
            came = [it for it in rename.came if it in schema and it not in declared_columns]
            missed = [it for it in rename.went if it in schema and it in read]
            unread = [it for it in came if it not in read]
            is_short = unread and len(missed) > len(came) - len(unread)
            if is_short and (file := _first_file(source, missed, unread)):
                raise _error(dataset.name, source, file, missed, unread)


def _read(
    dataset: Dataset, inputs: Sequence[Snapshot], source: Snapshot, names: Collection[str]
) -> set[str]:
    """Which of these columns of `source` the function reads."""
    assert dataset.function is not None
    function, schemas = dataset.function, input_schemas(dataset, inputs)
    if (root := read_query(function, schemas).root) is not None:
        used = ViewPlan(root).source_columns.items()
        return {name for at, columns in used if inputs[at] is source for name in columns}

    def works_without(name: str | None) -> bool:
        frames = (
            pl.LazyFrame(schema={k: v for k, v in schema.items() if it is not source or k != name})
            for it, schema in zip(inputs, schemas, strict=True)
        )
        try:
            call(function, list(frames)).collect_schema()
        except Exception:
            return False
        return True

    return {it for it in names if not works_without(it)} if works_without(None) else set()


def _first_file(source: Snapshot, went: Sequence[str], came: Sequence[str]) -> str | None:
    """The first file with a row that has only the new column. Without one, no row is affected."""
    lacks = pl.any_horizontal(pl.col(it).is_null() for it in went)
    has = pl.any_horizontal(pl.col(it).is_not_null() for it in came)
    has_files = "_file" in source.metadata.schema
    file = pl.col("_file") if has_files else pl.format("delivery {}", "_delivery")
    rows = scan(source).filter(lacks & has).select("_delivery", _file=file)
    found = rows.bottom_k(1, by="_delivery").collect()
    return found["_file"][0] if found.height else None


def _error(
    table: str, source: Snapshot, file: str, went: Sequence[str], came: Sequence[str]
) -> DeclarationError:
    types = ", ".join(f'"{it}": pl.{source.metadata.schema[it]}' for it in came)
    return DeclarationError(
        f"{table}: in {source.name}, {file} lacks {listed(went)} and brings {listed(came)}. The "
        f"function reads {listed(went)}, which is null in that file's rows. If the column was "
        f'renamed, read both, as in pl.coalesce("{went[0]}", "{came[0]}"). If they are different '
        f"columns, say so by declaring the new in the source's schema: {{{types}}}."
    )
