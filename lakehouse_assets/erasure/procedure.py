"""The erasure of a pipeline's rows, upstream first. Run again, it finishes what was cut short."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import polars as pl

from lakehouse_assets.delta.failures import explained
from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.optimize.optimizing import purge
from lakehouse_assets.delta.scan.scanning import scan, skipping_scan
from lakehouse_assets.erasure.blocking import RefreshBlock
from lakehouse_assets.erasure.deletes import OwnDeletes
from lakehouse_assets.erasure.disk import drop_past, remove_temporary_copies, strays
from lakehouse_assets.erasure.excusing import Excuses
from lakehouse_assets.erasure.landing import files_holding
from lakehouse_assets.erasure.reach import Reach
from lakehouse_assets.erasure.rows import erase_rows
from lakehouse_assets.erasure.search.copies import Search
from lakehouse_assets.erasure.search.former_columns import ever_read, may_have_had, purge_dropped
from lakehouse_assets.erasure.search.scope import decide_scope, doubts, held_later, searches
from lakehouse_assets.erasure.search.tracing import Tracer
from lakehouse_assets.erasure.sinks import Sinks
from lakehouse_assets.errors import ConflictError, DeclarationError, HistoryError, LakehouseError
from lakehouse_assets.model.dataset import QUARANTINE, Dataset
from lakehouse_assets.model.pipeline import gather
from lakehouse_assets.model.properties import APPEND_ONLY
from lakehouse_assets.model.report import RefreshError
from lakehouse_assets.refresh.expectations.quarantine import batch_of, quarantine_of
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.runs import refresh_all
from lakehouse_assets.refresh.streaming.files.file_input import ABOUT_FILE
from lakehouse_assets.storage.backoff import attempts

Searches = Mapping[str, Search]
Count = tuple[int | None, int]
"""The rows to delete, and those to redact."""


@dataclass(frozen=True)
class Erasure:
    rows: Mapping[str, int | None]
    """For each table concerned, its matching rows before. None if it only follows its inputs."""
    files: Sequence[str]
    """The landed files that still hold such rows, or cannot be read."""
    warnings: Sequence[str]
    """Where else the data may still be."""
    redacted: Mapping[str, int]
    """For each table that has any, the rows that stay but quoted the data in an added column."""
    branches: Mapping[str, Mapping[str, int | None]] = field(default_factory=dict)
    """The same as `rows`, for each branch."""


@explained("erase")
def erase(
    runner: Runner,
    datasets: Sequence[Dataset],
    where: pl.Expr,
    named: Mapping[str, pl.Expr | None],
    beyond: Callable[[Searches], Reach],
    *,
    force: bool,
    dry_run: bool,
) -> Erasure:
    """`beyond` erases from whatever shares the tables' files, before their pasts are removed."""
    declared, datasets = datasets, [it for it in datasets if not it.sink]
    tables = {each.name: each for each in datasets}
    written = [it for it in datasets if it.kind != "external"]
    for dataset in written:
        target = runner.target(dataset)  # It refuses another project's table.
        # Also one that no rule adds to any more.
        if dataset.quarantine or (dataset.function and batch_of(target)):
            tables[dataset.name + QUARANTINE] = quarantine_of(dataset)
    _check_arguments(tables, where, named)

    def scoped() -> dict[str, Search]:
        schemas = {name: found for name, it in tables.items() if (found := runner.schema(it))}
        excepted = (it for it in datasets if it.function and named.get(it.name, where) is None)
        built, columns = filter(None, map(runner.snapshot, excepted)), {*where.meta.root_names()}
        former = [it.name for it in built if may_have_had(it, columns)]
        rewired: set[str] = set()
        while True:
            chosen = decide_scope(datasets, schemas, where, named, former, rewired)
            others = (it for it in written if it.function and it.name not in chosen)
            if not (
                more := {it.name for it in others if _once_read(runner, it) & chosen.keys()}
                - rewired
            ):
                return searches(datasets, schemas, chosen)
            rewired |= more

    def counted() -> dict[str, Count]:
        return {name: _count(runner, tables[name], search) for name, search in scope.items()}

    def take_out() -> list[str]:
        tracer = Tracer(runner, scope)
        tracer.follow(datasets, named)
        if not dry_run:
            _take_out_all(block, _concerned(datasets, scope), scope, tracer)
        return tracer.warnings

    block, scope, finished = RefreshBlock(runner, where, named), scoped(), {}
    if not dry_run:
        # Before new files are loaded, whose deletes could not be told from the erasure's.
        if block.is_on(written, force=force):
            finished = counted()
            take_out()
        # A first file may bring the condition's columns, and the rows with them.
        searchable = (it for it in datasets if it.source and it.source.is_searchable)
        searched = (it for it in searchable if named.get(it.name, where) is not None)
        unbuilt = [it for it in searched if not runner.snapshot(it)]
        _catch_up(runner, [*_concerned(datasets, scope), *unbuilt], has_begun=bool(finished))
        before, scope = scope, scoped()
        if scope.keys() != before.keys():
            _catch_up(runner, _concerned(datasets, scope), has_begun=bool(finished))
            scope = scoped()
    counts = counted()
    ours = [name for name in scope if tables[name].kind != "external"]
    for name in (it for it in ours if any(counts[it])):
        _check_not_append_only(runner.snapshot(tables[name]))
        if name not in named:
            _check_not_held_later(runner, tables[name], scope)
    rows = {name: count for name, (count, _) in counts.items()}
    redacted = {name: count for name in ours if (count := counts[name][1])}
    for name in finished.keys() & ours:
        deleted, edited = finished[name]
        rows |= {name: deleted + (rows[name] or 0)} if deleted else {}
        redacted |= {name: edited + redacted.get(name, 0)} if edited else {}
    warnings = [*block.warnings, *doubts(datasets, rows, named), *take_out()]
    reach = beyond({name: scope[name] for name in ours})
    warnings += reach.warnings
    sinks = Sinks(runner, declared, scope)
    if not dry_run:
        warnings += sinks.pin()
        remove_temporary_copies([runner.log(tables[name]).store.uri for name in ours])
        warnings += _off_the_disk(runner, datasets, ours, reach, force=force)
        warnings += sinks.tell(force=force)
    files: dict[str, None] = {}
    for name, search in scope.items():
        after = counts[name] if dry_run else _count(runner, tables[name], search)
        if (name not in ours or not dry_run) and (left := sum(it or 0 for it in after)):
            why = "Erase again" if name in ours else "It is external: have its owner erase them"
            if tables[name].kind == "view" and not tables[name].inputs:
                why = "Take them out of its seed or its query, and erase again"
            warnings.append(f"{name} still has {left:,} such row(s). {why}.")
        if (source := tables[name].source) and source.is_searchable and search.where is not None:
            landed = source.originals(runner.landing, runner.catalog.options)
            snapshot = runner.snapshot(tables[name])
            files |= dict.fromkeys(files_holding(source, landed, snapshot, search))
        elif source is not None:
            warnings.append(f"{name}: what it was loaded from may still hold the data.")
    return Erasure(rows | reach.rows, list(files), warnings, redacted, reach.branches)


def _once_read(runner: Runner, dataset: Dataset) -> set[str]:
    """A streaming table answers for its present inputs by its own condition, or by None."""
    snapshot = runner.snapshot(dataset)
    present = gather(dataset) if dataset.kind == "streaming" else ()
    return ever_read(snapshot) - {it.name for it in present} if snapshot else set()


def _concerned(datasets: Sequence[Dataset], scope: Searches) -> list[Dataset]:
    """The tables in scope and their readers, which must get past their inputs' deletes."""
    return [
        it
        for it in datasets
        if it.kind != "external" and any(each.name in scope for each in (it, *it.upstream))
    ]


def _catch_up(runner: Runner, concerned: Sequence[Dataset], *, has_begun: bool) -> None:
    """Refresh, so that every later delete is the erasure's and no waiting file brings rows back."""
    if not concerned:
        return
    try:
        refresh_all(runner, gather(concerned), None, ())
    except RefreshError as error:
        outcome = "The erasure is not done" if has_begun else "Nothing was erased"
        raise RefreshError(
            f"{outcome}, since the tables must be current first.\n{error}", error.reports
        ) from error


def _take_out_all(
    block: RefreshBlock, concerned: Sequence[Dataset], scope: Searches, traced: Tracer
) -> None:
    built = [each for each in concerned if block.runner.snapshot(each)]
    try:
        for dataset in built:
            block.begin(dataset, traced.keys.get(dataset.name))
        for dataset in built:
            _take_out(block.runner, dataset, scope)
        # While the tables are still marked: these files' statistics quote the erased values.
        names = (each.name + suffix for each in built for suffix in ("", QUARANTINE))
        for name in (it for it in names if it in scope):
            with explained(name):
                purge_dropped(log := block.runner.catalog.named(name))
                purge(log)
        block.end(built)
    except LakehouseError as error:
        state = "The erasure is half done, and its tables wait for it."
        error.args = (f"{state} Mend this, and erase again. {error}",)
        raise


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


def _check_not_append_only(snapshot: Snapshot | None) -> None:
    """Refuse before erasing: found half way, it would block every refresh."""
    if snapshot and snapshot.metadata.is_on(APPEND_ONLY):
        raise DeclarationError(
            f"{snapshot.name}: it has such rows, and is append-only. Nothing was erased. Declare "
            f'it with properties={{"{APPEND_ONLY}": "false"}}, and erase again.'
        )


def _check_not_held_later(runner: Runner, dataset: Dataset, scope: Searches) -> None:
    """Refuse to take an upsert's current rows for those of the old snapshots that they name."""
    write, where = dataset.by_key, scope[dataset.name].where
    if not (write and write.snapshot) or write.keeps_history or where is None:
        return
    columns, bronze = {*where.meta.root_names()} & {*ABOUT_FILE} - {*write.keys}, dataset.inputs[0]
    theirs = scope[bronze.name].where if bronze.name in scope else None
    if not columns or theirs is None or (snapshot := runner.snapshot(bronze)) is None:
        return
    rows, number = scan(snapshot), pl.col("_delivery")
    first = rows.filter(theirs).select(number.min()).collect().item()
    last = rows.remove(theirs).select(number.max()).collect().item()
    if first is not None and last is not None and first < last:
        raise held_later(dataset.name, columns)


def _count(runner: Runner, dataset: Dataset, search: Search) -> Count:
    if (snapshot := runner.snapshot(dataset)) is None:
        return None, 0
    with explained(dataset.name):
        return search.count(skipping_scan(snapshot))


def _take_out(runner: Runner, dataset: Dataset, scope: Searches) -> None:
    deletes = OwnDeletes(runner, {name: search.where for name, search in scope.items()})
    if dataset.kind == "view":
        # A rebuild's state comes of the inputs alone, with no dead rows in it.
        runner.refresh_table(dataset, reset=dataset.name in scope, erased=deletes.pick)
        return
    excuses = None
    if dataset.kind == "streaming":
        excuses = Excuses(runner, runner.target(dataset))
        with deletes.explained():
            runner.refresh_table(dataset, erased=deletes.pick)
    held = [quarantine_of(dataset)] if batch_of(runner.target(dataset)) else []
    landed = None
    if (source := dataset.source) and source.is_searchable:
        landed = set(source.originals(runner.landing, runner.catalog.options))
    for table in (each for each in (*held, dataset) if each.name in scope):
        with explained(table.name):
            for is_last in attempts():
                try:
                    erase_rows(runner.target(table), scope[table.name], landed)
                    break
                except ConflictError:
                    if is_last:
                        raise
    if excuses:
        cut = [it.name for it in dataset.feeds if it.name in scope and it.kind != "external"]
        with explained(dataset.name):
            excuses.narrow(cut)


def _off_the_disk(
    runner: Runner, datasets: Sequence[Dataset], names: Sequence[str], reach: Reach, *, force: bool
) -> Iterator[str]:
    held = [*reach.failures]
    for name in names:
        readers = [it.name for it in datasets if name in (each.name for each in it.upstream)]
        log = runner.catalog.named(name)
        with explained(name):
            if holds := drop_past(log, readers, reach.cleared, force=force):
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
