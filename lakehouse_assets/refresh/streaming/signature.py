"""Comparing a streaming table's declaration with the one that its rows were written under."""

from collections.abc import Iterator, Sequence

import polars as pl
from msgspec.structs import asdict, replace

from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.state.files import STATE_APP, lineage, read_state
from lakehouse_assets.errors import DeclarationError, HistoryError
from lakehouse_assets.ivm.expectations import FAILED
from lakehouse_assets.ivm.query import FINGERPRINTED_BY, digests_for
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.sources.schema import FEED_COLUMNS
from lakehouse_assets.refresh.expectations.quarantine import Quarantine
from lakehouse_assets.refresh.steps.decisions import reset_advice
from lakehouse_assets.refresh.steps.renames import (
    Alteration,
    Mismatch,
    absent,
    dropped_error,
    listed,
    renamed_error,
)
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.refresh.streaming.feeds.function import declared, query_of
from lakehouse_assets.refresh.streaming.modes.mode import Fields
from lakehouse_assets.refresh.streaming.modes.registry import mode_of
from lakehouse_assets.state.streaming import StreamingState, WriteSignature


class FunctionChange:
    """Compares the fingerprint of the function and the mode's expressions with the stored one."""

    def __init__(
        self, dataset: Dataset, schemas: Sequence[pl.Schema], stored: StreamingState | None
    ) -> None:
        function = declared(dataset).function
        assert function is not None
        assert dataset.write is not None
        by, is_comparable = stored.fingerprinted_by if stored else None, True
        spellings, self._by = [dataset.version], "version"
        self.query = None if dataset.version else query_of(dataset, schemas)
        if query := self.query:
            extras = dataset.write.expressions
            digest = digests_for(function).of_value
            spellings = [digest([it, extras]) for it in (query.fingerprint, query.as_written)]
            self._by = FINGERPRINTED_BY + ", by its code" * query.is_unreadable
            is_comparable = by in (self._by, "version") if by else not query.is_revised
        self.fingerprint = spellings[0]
        built_by = stored.fingerprint if stored else self.fingerprint
        latest = (stored and stored.latest_fingerprint) or built_by
        self.is_as_last_time = latest in spellings or not is_comparable
        self.has_changed = built_by not in spellings and (is_comparable or latest != built_by)
        self._built_by = built_by if self.has_changed else self.fingerprint

    @property
    def state(self) -> Fields:
        return {
            "fingerprint": self._built_by,
            "fingerprinted_by": self._by,
            "latest_fingerprint": self.fingerprint if self.has_changed else None,
        }


def signature(dataset: Dataset) -> WriteSignature:
    assert dataset.write is not None
    own = mode_of(dataset.write).signature(dataset.write)
    return replace(own, input="changes") if dataset.reads_feed else own


def check_signature(target: Target, stored: StreamingState, altered: Alteration) -> None:
    """Refuse a change to the write mode or the partitioning, which needs a reset."""
    old, new = (_options(it) for it in (stored.write, signature(target.dataset)))
    for option, arrange in (("keys", sorted), ("track", sorted), ("sequence_by", list)):
        if old[option]:
            old[option] = arrange(map(altered.renamed, old[option]))
    if new["input"] and not stored.deliveries:
        old["input"] = new["input"]  # The feed goes on from the same cursor.
    if changed := [it for it in old if old[it] != new[it]]:
        changed = ["mode"] if "mode" in changed else changed
        cause = "its write mode changed: "
        cause += ", ".join(f"{it} from {old[it]} to {new[it]}" for it in changed)
    elif target.has_other_partitioning:
        cause = "its partition_by changed"
    else:
        return
    raise DeclarationError(f"{target.name}: {cause}. {reset_advice(target.name)}")


def _options(write: WriteSignature) -> Json:
    """As an error shows them, and in its order."""
    options = {"ignore_nulls": None, **asdict(write)}
    return {name: list(it) if isinstance(it, tuple) else it for name, it in options.items()}


def alteration_since(
    snapshot: Snapshot, fields: Sequence[Json] | None, version: int | None
) -> Alteration:
    """How the columns have changed since `fields`, or, if those are unknown, since `version`."""
    now = snapshot.metadata.struct["fields"]
    if fields is None and version is not None and version < snapshot.version:
        try:
            fields = load_snapshot(snapshot.log, version).metadata.struct["fields"]
        except HistoryError:
            fields = None
    return Alteration(now if fields is None else fields, now)


def table_alteration(target: Target, stored: StreamingState | None) -> Alteration:
    """How the table's columns have changed since the refresh that wrote `stored`."""
    if not stored or (snapshot := target.snapshot) is None:
        return Alteration((), ())
    version = None
    if stored.columns is None and snapshot.metadata.mapping != "none":
        # A compaction stores the same content again.
        for state in lineage(
            snapshot.log, read_state(snapshot.log, snapshot.transactions[STATE_APP])
        ):
            if state.content == stored:
                version = state.version
    return alteration_since(snapshot, stored.columns, version)


def check_columns_kept(
    target: Target,
    stored: StreamingState,
    given: pl.Schema,
    altered: Alteration,
    *,
    input_grew: bool,
) -> tuple[tuple[str, ...], list[str]]:
    """Refuse what looks like a renamed column. Gives the columns left null, and warnings."""
    mismatches = list(_mismatches(target, stored, given))
    unfilled = tuple(sorted({name for it in mismatches for name in it.lost}))
    known = stored.unfilled
    # A column that has long been left null does not make a rename of one that the input gains.
    if renames := [it for it in mismatches if it.is_rename(known if input_grew else ())]:
        raise renamed_error(target.name, renames)
    table = mismatches[0]
    earlier = absent(table.metadata.schema, altered.schema_before)
    if dropped := [name for name in table.gained if name in earlier]:
        raise dropped_error(target.name, dropped)
    warnings = []
    if table.gained and not input_grew:
        warnings.append(
            f"{target.name}: its function now gives {listed(table.gained)}, which is null in the "
            f"rows that it already holds. {reset_advice(target.name)}"
        )
    if lost := [name for name in table.lost if name not in known]:
        warnings.append(
            f"{target.name}: its function does not give {listed(lost)}, which is null in new rows."
        )
    return unfilled, warnings


def _mismatches(target: Target, stored: StreamingState, given: pl.Schema) -> Iterator[Mismatch]:
    assert target.snapshot is not None
    assert target.dataset.write is not None
    yield Mismatch(target.snapshot.metadata, target.dataset.write.table_schema(given))
    if target.dataset.quarantine and stored.quarantine:
        held = Quarantine.of(target).table.snapshot
        if held and held.files:
            named = {f"_input{k}" if k in FEED_COLUMNS else k: v for k, v in given.items()}
            yield Mismatch(held.metadata, named | {FAILED: pl.List(pl.String)})
