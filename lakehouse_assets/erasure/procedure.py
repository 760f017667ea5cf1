"""The erasure of a pipeline's rows, upstream first. Run again, it finishes what was cut short."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from lakehouse_assets.delta.committing import attempts
from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.scanning import skipping_scan
from lakehouse_assets.erasure.disk import drop_past, strays
from lakehouse_assets.erasure.landing import files_holding
from lakehouse_assets.erasure.rows import erase_rows
from lakehouse_assets.erasure.scope import Scope, decide_scope
from lakehouse_assets.errors import ConflictError, DeclarationError, HistoryError
from lakehouse_assets.ingest.landing import find_files
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.sources import Files
from lakehouse_assets.refresh.quarantine import quarantine_of
from lakehouse_assets.refresh.runner import Runner

_ATTEMPTS = 12


@dataclass(frozen=True)
class Erasure:
    rows: Mapping[str, int | None]
    """For each table concerned, its matching rows before. None if it only follows its inputs."""
    files: Sequence[str]
    """The landed files that still hold such rows, or cannot be read."""
    warnings: Sequence[str]
    """Where else the data may still be."""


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
    tables |= {it.quarantine: quarantine_of(it) for it in datasets if it.quarantine}
    _check_arguments(tables, where, named)

    def scoped() -> Scope:
        schemas = {name: found for name, it in tables.items() if (found := runner.schema(it))}
        return decide_scope(datasets, schemas, where, named)

    scope = scoped()
    if not dry_run:
        # A file that is loaded later would bring the rows back.
        for dataset in datasets:
            if dataset.kind == "bronze":
                runner.refresh_table(dataset)
        scope = scoped()
    rows = {name: _count(runner, tables[name], own) for name, own in scope.items()}
    ours = [name for name in scope if tables[name].kind != "external"]
    warnings: list[str] = []
    if not dry_run:
        for dataset in datasets:
            if dataset.name in ours and dataset.kind != "external":
                _take_out(runner, dataset, scope)
        warnings += _off_the_disk(runner, datasets, ours, force=force)
    for name, own in scope.items():
        if (name not in ours or not dry_run) and (left := _count(runner, tables[name], own)):
            why = "Erase again" if name in ours else "It is external: have its owner erase them"
            warnings.append(f"{name} still has {left:,} such row(s). {why}.")
    files: dict[str, None] = {}
    for name, own in scope.items():
        if (source := tables[name].source) is None or own is None:
            continue
        if isinstance(source, Files):
            landed = find_files(source, runner.landing, runner.catalog.options)
            files |= dict.fromkeys(
                files_holding(source, landed, runner.schema(tables[name]) or {}, own)
            )
        else:
            warnings.append(f"{name}: its Kafka topic may still hold the messages.")
    return Erasure(rows, list(files), warnings)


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
        runner.refresh_table(dataset, reset=True)
        return
    if dataset.kind == "accumulating":
        runner.refresh_table(dataset, erased=_erased_from(dataset.inputs[0], scope))
    own = [(dataset, scope[dataset.name])]
    if dataset.quarantine and (theirs := scope.get(dataset.quarantine)) is not None:
        own.insert(0, (quarantine_of(dataset), theirs))
    for table, where in own:
        with explained(table.name):
            for is_last in attempts(_ATTEMPTS):
                try:
                    erase_rows(runner.target(table), where)
                    break
                except ConflictError:
                    if is_last:
                        raise


def _erased_from(source: Dataset, scope: Scope) -> pl.Expr | None:
    """The deletes that are the erasure's doing. Any row of a view may be."""
    return (
        pl.lit(True) if source.kind == "view" and source.name in scope else scope.get(source.name)
    )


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
