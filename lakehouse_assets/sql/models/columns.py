"""Finds the columns that SQL models name and their inputs lack, before anything is refreshed.

A first run has no tables, and files may bring columns that no schema declares. So a table's
columns are worked out as far as they can be, and only what no delivery could mend is reported.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import polars as pl

from lakehouse_assets.delta.catalog import Catalog
from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot, load_snapshot
from lakehouse_assets.delta.protocol.schema import stored_schema
from lakehouse_assets.delta.state.files import standing
from lakehouse_assets.errors import LakehouseError
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.ivm.polars_plan.format.codec import placeholder
from lakehouse_assets.ivm.query import call
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.model.pipeline import gather
from lakehouse_assets.sql.models.function import SqlFunction

Schema = Mapping[str, pl.DataType]

_UNKNOWN_COLUMN = re.compile(r'There is no column "(.+?)"(?: in (.+?)\. )?')
_UNKNOWN_NAME = re.compile(r'There is no column "|The function \w+\(\) is not supported')
_NOT_FOUND = re.compile(r'"(.+?)"')
# If a function gives more columns or fields for these, it passes on columns that it does not name.
_PROBES: Schema = {
    f"unnamed_{number}": dtype
    for number, dtype in enumerate(
        [pl.String(), pl.Int64(), pl.Float64(), pl.Boolean(), pl.Date(), pl.Datetime("us")]
    )
}


@dataclass(frozen=True)
class _Columns:
    schema: Schema = field(default_factory=dict)
    is_open: bool = True
    """The table may have more columns than these."""
    has_guessed_types: bool = False


def check_columns(datasets: Sequence[Dataset], catalog: Catalog | None = None) -> None:
    """Raise the first error that a model is sure to have. `datasets` come upstream first."""
    models = [it for it in datasets if isinstance(it.function, SqlFunction)]
    needed = {it.name for it in gather(models)} if models else set()
    stored = _stored(datasets, needed, catalog) if catalog else {}
    if catalog and not stored:
        return  # The rest was checked when the models were declared.
    inference = _Inference(datasets, {name: it.metadata.schema for name, it in stored.items()})
    for model in models:
        inference.columns(model.name)
        if (error := inference.errors.get(model.name)) is None:
            continue
        # A selector upstream may pick the column once it is delivered. And a table that changed
        # under a running pipeline must fail its readers, not the loading of every definition.
        consumed = _as_consumed(datasets, stored, catalog) if catalog else {}
        spellings = [it for name in _missing(error) for it in (name, name.lower(), name.upper())]
        doubting = _Inference(datasets, consumed, spellings)
        doubting.columns(model.name)
        if (again := doubting.errors.get(model.name)) is not None:
            if stored and _missing(again):
                advice = (
                    "That is by the stored tables. If a column is still to come, declare it in its "
                    "source's schema, or add it to its external table."
                )
                again.args = (f"{again}\n{advice}",)
            raise again


class _Inference:
    def __init__(
        self, datasets: Sequence[Dataset], stored: Mapping[str, Schema], assumed: Sequence[str] = ()
    ) -> None:
        self._datasets = {it.name: it for it in datasets}
        self._stored, self._assumed = stored, assumed
        self._known: dict[str, _Columns] = {}
        self.errors: dict[str, SqlError] = {}

    def columns(self, name: str) -> _Columns:
        if name not in self._known:
            dataset = self._datasets[name]
            self._known[name] = self._computed(dataset) if dataset.function else self._root(dataset)
        return self._known[name]

    def _root(self, dataset: Dataset) -> _Columns:
        declared = dataset.source and dataset.source.schema
        schema = stored_schema(dataset.name, declared) if declared else {}
        stored = self._stored.get(dataset.name)
        return _Columns({**(stored or {}), **schema}, is_open=stored is None)

    def _computed(self, dataset: Dataset) -> _Columns:
        inputs = [self.columns(each.name) for each in dataset.inputs]
        for at in (at for at, as_changes in dataset.feed_places.items() if as_changes):
            inputs[at] = _Columns(inputs[at].schema, True, inputs[at].has_guessed_types)
        is_open = any(it.is_open for it in inputs)
        # SQL takes a null for any type. Polars does not, and most undeclared columns are text.
        is_sql = isinstance(dataset.function, SqlFunction)
        dtype = pl.Null() if is_sql else pl.String()
        guesses = dict.fromkeys(self._assumed if is_open else (), dtype)
        while True:
            has_guesses = bool(guesses) or any(it.has_guessed_types for it in inputs)
            try:
                given = _given(dataset, inputs, guesses)
                break
            except (Exception, pl.exceptions.PanicException) as error:
                more = [it for it in _missing(error) if it not in guesses]
                if is_open and more:
                    guesses |= dict.fromkeys(more, dtype)
                    continue
                is_sure = _UNKNOWN_NAME.search(str(error)) or not (is_open or has_guesses)
                if is_sure and is_sql and isinstance(error, SqlError):
                    self.errors[dataset.name] = error
                return _Columns()  # Its refresh will say what is wrong, if anything is.
        with suppress(Exception, pl.exceptions.PanicException):
            is_open = is_open and {**_given(dataset, inputs, {**guesses, **_PROBES})} != {**given}
        # A streaming table keeps the columns that its function no longer gives.
        return _Columns(
            {**self._stored.get(dataset.name, {}), **given}, is_open or not given, has_guesses
        )


def _given(dataset: Dataset, inputs: Sequence[_Columns], guesses: Schema) -> Schema:
    """The table's columns, if each open input has the guessed ones too."""
    assert dataset.function is not None
    frames = []
    for number, each in enumerate(inputs):
        taken = {name.lower() for name in each.schema}
        more = {k: v for k, v in guesses.items() if each.is_open and k.lower() not in taken}
        frames.append(placeholder({**each.schema, **more} or {"unnamed": pl.String()}, number))
    given = call(dataset.function, frames).collect_schema()
    given = dataset.write.table_schema(given) if dataset.write else given
    with suppress(LakehouseError):  # A guessed column has no type that Delta stores.
        return stored_schema(dataset.name, given)
    return given


def _missing(error: BaseException) -> list[str]:
    """The columns whose lack could have caused the error."""
    if isinstance(error, pl.exceptions.ColumnNotFoundError):
        return _NOT_FOUND.findall(str(error))[:1]
    if not (found := _UNKNOWN_COLUMN.search(str(error))):
        return []
    # In `a.b`, `a` is a table or a struct.
    *first, last = found[1].split(".")
    tables = re.split(r" or |\.", found[2] or "")
    structs = [it for it in first if it.lower() not in tables]
    return [*structs, last, found[1]] if structs else [last]


def _stored(datasets: Sequence[Dataset], needed: set[str], catalog: Catalog) -> dict[str, Snapshot]:
    """The tables on this machine whose columns no function settles. Loading asks no server."""
    quarantines = {it.quarantine for it in datasets}
    found = {}
    for dataset in datasets:
        if dataset.name in needed - quarantines and dataset.kind != "view":
            with suppress(LakehouseError, OSError):
                if not is_url(dataset.uri or catalog.root):
                    found[dataset.name] = find_snapshot(catalog.named(dataset.name, dataset.uri))
    return {name: it for name, it in found.items() if it}


def _as_consumed(
    datasets: Sequence[Dataset], stored: Mapping[str, Snapshot], catalog: Catalog
) -> dict[str, Schema]:
    """The columns of the stored tables as the pipeline last read them, where that is known."""
    schemas: dict[str, Schema] = {name: it.metadata.schema for name, it in stored.items()}
    for dataset in datasets:
        if not dataset.inputs or is_url(catalog.root):
            continue
        with suppress(LakehouseError, OSError):
            for cursor in standing(find_snapshot(catalog.named(dataset.name))).content.cursors:
                source, now = stored.get(cursor.name), schemas.pop(cursor.name, None)
                if source and now and cursor.id == source.metadata.id:
                    then = load_snapshot(source.log, cursor.version).metadata.schema
                    schemas[cursor.name] = {**now, **then}
    return schemas
