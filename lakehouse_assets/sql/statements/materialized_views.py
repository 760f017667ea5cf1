"""CREATE, REFRESH and DROP MATERIALIZED VIEW."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import msgspec
import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot, find_snapshot, load_snapshot
from lakehouse_assets.delta.operations import altering
from lakehouse_assets.delta.operations.converting import check_vacant
from lakehouse_assets.delta.protocol.metadata import Metadata
from lakehouse_assets.delta.scan.handover import handing_over
from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.parser.tokens import Name, Words
from lakehouse_assets.model import properties
from lakehouse_assets.model.dataset import Strategy
from lakehouse_assets.model.pipeline import gather
from lakehouse_assets.model.report import Report
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.runs import refresh_all
from lakehouse_assets.sql.analyzer.context import Context, naming_table, one_row
from lakehouse_assets.sql.analyzer.tables import is_taken
from lakehouse_assets.sql.models.materialized import StoredViews
from lakehouse_assets.sql.statements import definitions
from lakehouse_assets.sql.statements.creates import match_columns
from lakehouse_assets.sql.statements.schemas import drop_stored
from lakehouse_assets.sql.statements.views import Body, Heading
from lakehouse_assets.storage.store import caching_writes

_POLICIES: dict[str, Strategy] = {
    "AUTO": "auto",
    "INCREMENTAL STRICT": "strict",
    "INCREMENTAL": "incremental",
    "FULL": "rebuild",
}


@dataclass
class _Options(definitions.TableOptions):
    strategy: Strategy = "auto"


def create(words: Words, context: Context, *, replaces: bool = False) -> pl.DataFrame:
    heading = Heading.read(words, replaces=replaces)
    options, body = _read_options(words, heading), Body.read(words)
    log = heading.located(context)
    with naming_table(log):
        before = find_snapshot(log)
        if heading.may_exist and is_taken(log):
            version = before.version if before else None
            return _result(Report(mode="skip", reason="It exists already.", version=version))
        stored = before.metadata.properties.get(properties.MATERIALIZED_VIEW) if before else None
        if before is None:
            check_vacant(log)
        elif stored is None:
            raise DeclarationError("a table has that name. Drop it, or use another.")
        elif not replaces:
            raise DeclarationError(
                "the materialized view exists already. Use IF NOT EXISTS, OR REPLACE, or another "
                "name."
            )
        whole = body.lasting(context, heading)
        names = [name for _, name in whole.columns]
        definition = msgspec.structs.replace(
            whole,
            columns=whole.columns if heading.columns else (),
            comment=None,
            strategy=options.strategy,
        )
        given = {**context.default_properties(log), **options.properties}
        settings = definitions.stored_properties(log.name, given)
        settings = properties.check_dataset_properties(log.name, settings)
        dataset = replace(
            StoredViews(context.tables.catalog).defined(log.name, definition, stored),
            partition_by=tuple(match_columns(options.partition_by, names)),
            cluster_by=tuple(match_columns(options.cluster_by, names)),
            deletion_vectors=settings.get(properties.DELETION_VECTORS) == "true",
            iceberg=settings.get(properties.ICEBERG) == "true",
            properties={
                **settings,
                properties.MATERIALIZED_VIEW: msgspec.json.encode(definition).decode(),
            },
        )
        # A replacement may rebuild, also if it only reads another table with the same columns.
        is_strict = options.strategy == "strict"
        runner = _runner(context)
        report = runner.refresh_table(dataset, "incremental" if is_strict else None)
        stated = runner.target(dataset).properties
        described = altering.alter(
            log, "SET TBLPROPERTIES", {}, lambda it: _as_stated(it, stated, options.comment)
        )
    return _result(replace(report, version=described.version))


def _as_stated(view: Snapshot, stated: Collection[str], comment: str | None) -> Metadata:
    """A replacement has only its own settings, where a refresh keeps those of ALTER TABLE."""
    stale = [
        key
        for key in view.metadata.properties
        if key not in (*stated, *altering.PERMANENT)
        and (key == properties.MAX_LAG or not key.startswith("lakehouse."))
    ]
    return view.metadata.without_properties(stale).with_description(comment)


def refresh(words: Words, context: Context) -> pl.DataFrame:
    """Refresh the materialized views that it reads, and then itself."""
    name = words.name()
    is_full = words.accept("FULL")
    words.accept("SYNC")
    words.refuse("ASYNC")
    words.end()
    snapshot = _existing(context, name)
    dataset = StoredViews(context.tables.catalog).stored(snapshot)
    reset: Sequence[str] = [dataset.name] if is_full else []
    with caching_writes(), handing_over():
        return _result(refresh_all(_runner(context), gather(dataset), None, reset)[dataset.name])


def drop(words: Words, context: Context) -> pl.DataFrame:
    may_lack, name = words.accept("IF EXISTS"), words.name()
    is_forced = words.accept("FORCE")
    words.end()
    if not may_lack or is_taken(context.tables.located(name)):
        drop_stored(context, _existing(context, name).log, "MATERIALIZED VIEW", force=is_forced)
    return pl.DataFrame()


def _read_options(words: Words, heading: Heading) -> _Options:
    def policy() -> None:
        options.strategy = _POLICIES[words.expect(*_POLICIES)]

    options = _Options(comment=heading.comment)
    options.read(words, words.name, {"REFRESH POLICY": policy})
    words.refuse("SCHEDULE", "TRIGGER", advice="Dagster keeps the models of lh.sql_models current.")
    if options.partition_by and options.cluster_by:
        raise SqlError("CLUSTER BY excludes PARTITIONED BY.", options.cluster_by[0].at)
    return options


def _existing(context: Context, name: Name) -> Snapshot:
    if context.tables.is_path(name):
        raise SqlError("Give the materialized view's name, not a path.", name.at)
    log = context.table(name)
    with naming_table(log):
        snapshot = load_snapshot(log)
        if properties.MATERIALIZED_VIEW not in snapshot.metadata.properties:
            raise SqlError("it is a table, not a materialized view.", name.at)
    return snapshot


def _runner(context: Context) -> Runner:
    runner = Runner(context.tables.catalog.root, retention=context.retention)
    runner.catalog = context.tables.catalog
    return runner


def _result(report: Report) -> pl.DataFrame:
    return one_row(
        mode=report.mode,
        reason=report.reason,
        rows_added=report.rows_added,
        rows_removed=report.rows_removed,
        version=report.version,
    )
