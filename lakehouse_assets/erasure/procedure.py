"""The erasure of a pipeline's rows, upstream first. Run again, it finishes what was cut short."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta.committing import attempts
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.scanning import skipping_scan
from lakehouse_assets.delta.state import HELPER_FOLDER
from lakehouse_assets.erasure.deletes import OwnDeletes
from lakehouse_assets.erasure.disk import drop_past, strays
from lakehouse_assets.erasure.landing import files_holding
from lakehouse_assets.erasure.rows import erase_rows
from lakehouse_assets.erasure.scope import Scope, decide_scope, doubts
from lakehouse_assets.errors import (
    ConflictError,
    DeclarationError,
    HistoryError,
    LakehouseError,
    RefreshError,
)
from lakehouse_assets.ingest.landing import find_files
from lakehouse_assets.model.dataset import QUARANTINE, Dataset
from lakehouse_assets.model.pipeline import gather
from lakehouse_assets.model.sources import Files
from lakehouse_assets.refresh.quarantine import batch_of, quarantine_of
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.runs import refresh_all

_UNDER_WAY = "erasing"


@dataclass(frozen=True)
class Erasure:
    rows: Mapping[str, int | None]
    """For each table concerned, its matching rows before. None if it only follows its inputs."""
    files: Sequence[str]
    """The landed files that still hold such rows, or cannot be read."""
    warnings: Sequence[str]
    """Where else the data may still be."""


@explained("erase")
def erase(
    runner: Runner,
    datasets: Sequence[Dataset],
    where: pl.Expr,
    named: Mapping[str, pl.Expr | None],
    *,
    force: bool,
    dry_run: bool,
) -> Erasure:
    tables = {each.name: each for each in datasets}
    for dataset in datasets:
        # Also one that no rule adds to any more.
        if dataset.quarantine or (dataset.function and batch_of(runner.target(dataset))):
            tables[dataset.name + QUARANTINE] = quarantine_of(dataset)
    _check_arguments(tables, where, named)

    def scoped() -> Scope:
        schemas = {name: found for name, it in tables.items() if (found := runner.schema(it))}
        return decide_scope(datasets, schemas, where, named)

    def counted() -> dict[str, int | None]:
        return {name: _count(runner, tables[name], own) for name, own in scope.items()}

    scope, finished = scoped(), {}
    if not dry_run:
        # Before new files are loaded, whose deletes could not be told from the erasure's.
        if _is_under_way(runner, _concerned(datasets, scope)):
            finished = counted()
            _take_out_all(runner, _concerned(datasets, scope), scope)
        _catch_up(runner, _concerned(datasets, scope), has_begun=bool(finished))
        scope = scoped()
    rows = counted()
    ours = [name for name in scope if tables[name].kind != "external"]
    for name in ours:
        if earlier := finished.get(name):
            rows[name] = earlier + (rows[name] or 0)
    warnings = list(doubts(datasets, rows, named))
    if not dry_run:
        _take_out_all(runner, _concerned(datasets, scope), scope)
        warnings += _off_the_disk(runner, datasets, ours, force=force)
    files: dict[str, None] = {}
    for name, own in scope.items():
        if (name not in ours or not dry_run) and (left := _count(runner, tables[name], own)):
            why = "Erase again" if name in ours else "It is external: have its owner erase them"
            warnings.append(f"{name} still has {left:,} such row(s). {why}.")
        if isinstance(source := tables[name].source, Files) and own is not None:
            landed = find_files(source, runner.landing, runner.catalog.options)
            schema = runner.schema(tables[name]) or pl.Schema()
            files |= dict.fromkeys(files_holding(source, landed, schema, own))
        elif source is not None:
            warnings.append(f"{name}: what it was loaded from may still hold the data.")
    return Erasure(rows, list(files), warnings)


def _concerned(datasets: Sequence[Dataset], scope: Scope) -> list[Dataset]:
    """Those that hold none of the data must still get past their inputs' deletes."""
    return [
        it
        for it in datasets
        if it.kind != "external" and any(each.name in scope for each in (it, *it.inputs))
    ]


def _is_under_way(runner: Runner, concerned: Sequence[Dataset]) -> bool:
    logs = (runner.catalog.named(each.name) for each in concerned)
    return any(_UNDER_WAY in log.store.names(HELPER_FOLDER) for log in logs)


def _catch_up(runner: Runner, concerned: Sequence[Dataset], *, has_begun: bool) -> None:
    """Afterwards, every delete is the erasure's own, and no waiting file brings the rows back."""
    if not concerned:
        return
    try:
        refresh_all(runner, gather(concerned), None, ())
    except RefreshError as error:
        outcome = "The erasure is not done" if has_begun else "Nothing was erased"
        raise RefreshError(
            f"{outcome}, since the tables must be current first.\n{error}", error.reports
        ) from error


def _take_out_all(runner: Runner, concerned: Sequence[Dataset], scope: Scope) -> None:
    built = [each for each in concerned if runner.snapshot(each)]
    stores = [runner.catalog.named(it.name).store for it in built]
    mark = f"{HELPER_FOLDER}/{_UNDER_WAY}"
    for store in stores[:1]:
        store.write(mark, b"")
        store.sync(mark)
    try:
        for dataset in built:
            _take_out(runner, dataset, scope)
    except LakehouseError as error:
        error.args = (f"The erasure is half done. Mend this, and erase again. {error}",)
        raise
    for store in stores:
        store.delete(mark)


def _check_arguments(
    tables: Mapping[str, Dataset], where: object, named: Mapping[str, object]
) -> None:
    for condition in (where, *(each for each in named.values() if each is not None)):
        if not isinstance(condition, pl.Expr):
            raise DeclarationError(
                f'erase takes Polars expressions, such as pl.col("id") == 7, not {condition!r}.'
            )
    for name in named.keys() - tables.keys():
        raise DeclarationError(f"The pipeline has no table {name}. It has {', '.join(tables)}.")


def _count(runner: Runner, dataset: Dataset, where: pl.Expr | None) -> int | None:
    if where is None or (snapshot := runner.snapshot(dataset)) is None:
        return None
    with explained(dataset.name):
        return int(skipping_scan(snapshot).filter(where).select(pl.len()).collect().item())


def _take_out(runner: Runner, dataset: Dataset, scope: Scope) -> None:
    if dataset.kind == "view":
        # A rebuild's helper state comes of the inputs alone, with no dead rows in it.
        runner.refresh_table(dataset, reset=dataset.name in scope)
        return
    if dataset.kind == "accumulating":
        deletes = OwnDeletes(runner, scope)
        with deletes.explained():
            runner.refresh_table(dataset, erased=deletes.pick)
    held = [quarantine_of(dataset)] if batch_of(runner.target(dataset)) else []
    for table in (each for each in (*held, dataset) if each.name in scope):
        with explained(table.name):
            for is_last in attempts():
                try:
                    erase_rows(runner.target(table), scope[table.name])
                    break
                except ConflictError:
                    if is_last:
                        raise


def _off_the_disk(
    runner: Runner, datasets: Sequence[Dataset], names: Sequence[str], *, force: bool
) -> Iterator[str]:
    held = []
    for name in names:
        readers = [it.name for it in datasets if name in (each.name for each in it.inputs)]
        log = runner.catalog.named(name)
        with explained(name):
            if holds := drop_past(log, readers, force=force):
                held += [f"{name}: {hold.reason}" for hold in holds]
            elif left := strays(log):
                yield (
                    f"{name}: {len(left):,} file(s) that no commit names, such as {left[0]}, may "
                    "be a running writer's, so they were left. Erase again after 24 hours."
                )
    if held:
        raise HistoryError(
            "\n".join(["The rows are out of the tables, but not yet off the disk.", *held])
            + "\nRefresh those tables and erase again, or force it and cost them their place."
        )
