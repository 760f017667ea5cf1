"""Which tables can hold the rows, and how to find them there. Nothing here does I/O."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache

import polars as pl

from lakehouse_assets.delta.failures import summary
from lakehouse_assets.erasure.search.copies import Origin, Search
from lakehouse_assets.erasure.search.mentions import Condition
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ivm.polars_plan.expressions.columns import is_row_wise
from lakehouse_assets.model.dataset import QUARANTINE, Dataset
from lakehouse_assets.model.pipeline import gather
from lakehouse_assets.model.quoting import quoted

Scope = dict[str, pl.Expr | None]
"""The condition for each table. A view may have none: it follows its inputs."""


def decide_scope(
    datasets: Sequence[Dataset],
    schemas: Mapping[str, pl.Schema],
    where: pl.Expr,
    named: Mapping[str, pl.Expr | None],
    former: Collection[str],
    rewired: Collection[str],
) -> Scope:
    """Choose each table's condition. Raises where the rows may hide under other column names.

    `schemas` has the tables that exist. The `former` ones have lost the condition's columns, so
    only their earlier versions are concerned. So are those of the `rewired` tables, which once read
    one that can hold the rows.
    """
    columns = set(where.meta.root_names())
    if not columns:
        raise DeclarationError(
            'erase takes a condition that names its columns, such as pl.col("customer_id") == 7.'
        )

    def condition(name: str, inherited: pl.Expr | None = None) -> pl.Expr | None:
        by_default = where if columns <= set(schemas[name]) else None
        found = named.get(name, by_default if inherited is None else inherited)
        return found if found is None else _checked(name, found, schemas[name])

    scope: Scope = {}
    declared = {each.name for each in datasets if each.kind != "external"}
    for dataset in datasets:
        if (name := dataset.name) not in schemas:
            continue
        own, inputs = condition(name), [each.name for each in dataset.inputs]
        sources = [each for each in inputs if each in scope]
        if own is not None and inputs and not sources and not all(it in named for it in inputs):
            unnamed = next(each for each in inputs if each not in named)
            raise _unclear(unnamed, f"{name}, which is made from it, has {sorted(columns)}")
        if own is None and dataset.kind == "streaming" and name not in named:
            if sources:
                raise _unclear(name, f"it took rows from {sources[0]}")
            if name in rewired:
                raise _unclear(name, "it once read a table that can hold them")
        follows = sources and (dataset.kind == "view" or name in former)
        if own is not None or follows or name in rewired:
            scope[name] = own
        if (held := name + QUARANTINE) in schemas and held not in declared:
            theirs = condition(held, own)
            if theirs is not None or name in scope:
                scope[held] = theirs
                scope.setdefault(name, None)
    if not scope:
        raise DeclarationError(f"No table of the pipeline has the columns {sorted(columns)}.")
    return scope


def searches(
    datasets: Sequence[Dataset], schemas: Mapping[str, pl.Schema], scope: Scope
) -> dict[str, Search]:
    """Each table's search. Columns that bronze adds are searched with bronze's condition."""

    @cache
    def origin(name: str) -> list[Origin]:
        where = scope.get(name)
        return (
            [] if where is None else [Origin(Condition(where, schemas[name]), owners[name].source)]
        )

    owners = {it.name + QUARANTINE: it for it in datasets} | {it.name: it for it in datasets}
    found = {}
    for name, where in scope.items():
        upstream = (it for it in gather(owners[name]) if not it.inputs)
        origins = [each for it in upstream for each in origin(it.name)]
        found[name] = Search(where, origins or origin(name))
    return found


def hidden_copy(table: str, source: str, rows: pl.DataFrame) -> DeclarationError:
    return DeclarationError(
        f"{table}: the condition does not find {rows.height:,} of its rows that were made from "
        f"the data in _event, _rescued or _key of {source}, such as "
        f"{quoted(rows.row(0, named=True))}. Nothing was erased. {_advice(table)} That must find "
        "these rows too. A reset afterwards brings back what may stay of them."
    )


def reshaped_copy(table: str, source: str, rows: pl.DataFrame) -> DeclarationError:
    return DeclarationError(
        f"{table}: its function gave other values for what is to be erased from {source}, which "
        f"the condition does not find, such as {quoted(rows.row(0, named=True))}. Nothing was "
        f"erased. {_advice(table)} If those rows may stay, give it the same condition."
    )


def held_later(table: str, columns: Collection[str]) -> DeclarationError:
    return DeclarationError(
        f"{table}: the condition finds rows by {sorted(columns)}, which name the snapshot that a "
        "row was written from, but later snapshots may hold the same rows. Nothing was erased. "
        f"If they may stay, give it None (--except {table}). {_advice(table)} That may be the same "
        "condition."
    )


def untraced(table: str, error: Exception) -> DeclarationError:
    return DeclarationError(
        f"{table}: its function fails on earlier rows of its input, so nothing shows what it made "
        f"of the data. Nothing was erased. {_advice(table)} That may be the same condition, if it "
        f"finds all of the data there. If it holds none, give it None (--except {table}). {error}"
    )


def doubts(
    datasets: Sequence[Dataset], rows: Mapping[str, int | None], named: Collection[str]
) -> Iterator[str]:
    """Warn where the condition may miss the data. `rows` counts its matches in each table."""
    concerned = [each for each in datasets if each.name in rows]
    upstream = (each for each in gather(concerned) if each.kind != "view")
    if unseen := [it.name for it in upstream if it.name not in rows and it.name not in named]:
        yield (
            f"Not searched, for lack of the condition's columns: {', '.join(unseen)}. Give one "
            "that holds the data under other names a condition of its own."
        )
    for dataset in concerned:
        found = [rows[each.name] for each in dataset.inputs if each.name in rows]
        if rows[dataset.name] and found and all(count == 0 for count in found):
            yield (
                f"{dataset.name} has such rows, but the condition finds none in its inputs. If "
                "they spell the value otherwise, give them a condition of their own."
            )


def _checked(table: str, condition: pl.Expr, schema: pl.Schema) -> pl.Expr:
    try:
        pl.DataFrame(schema=schema).filter(condition)
    except pl.exceptions.PolarsError as error:
        raise DeclarationError(
            f"{table}: the condition does not fit it: {summary(error).splitlines()[0]} "
            f"Nothing was erased. {_advice(table)}"
        ) from None
    if not is_row_wise(condition, schema):
        raise DeclarationError(f"{table}: the condition to erase by must look at each row alone.")
    return condition


def _unclear(table: str, cause: str) -> DeclarationError:
    return DeclarationError(
        f"{table}: it lacks the condition's columns, but may hold the data, since {cause}. "
        f"Nothing was erased. {_advice(table)} If it holds none, give it None (--except {table})."
    )


def _advice(table: str) -> str:
    return f'Give it its own, as in tables={{"{table}": ...}} (lakehouse erase --in {table} ...).'
