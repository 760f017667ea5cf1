"""What a streaming table's stored rows depend on, beside what its declaration now says."""

from collections.abc import Iterator, Sequence

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot, load_snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.state.files import STATE_APP, lineage, read_state
from lakehouse_assets.errors import DeclarationError, HistoryError
from lakehouse_assets.ivm.expectations import FAILED
from lakehouse_assets.ivm.query import FINGERPRINTED_BY, digests_for, read_query
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.sources.schema import FEED_COLUMNS
from lakehouse_assets.model.writes import ByKey, Scd2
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
from lakehouse_assets.refresh.streaming.modes.scd2 import history_schema


class Logic:
    """The fingerprint of the function and the write mode's expressions, beside the stored one."""

    def __init__(self, dataset: Dataset, schemas: Sequence[pl.Schema], stored: Json) -> None:
        assert dataset.function is not None
        by, is_comparable = stored.get("fingerprinted_by"), True
        spellings, self._by = [dataset.version], "version"
        if not dataset.version:
            write, query = dataset.write, read_query(dataset.function, schemas)
            extras = write.expressions if isinstance(write, ByKey) else []
            digest = digests_for(dataset.function).of_value
            spellings = [digest([it, extras]) for it in (query.fingerprint, query.as_written)]
            self._by = FINGERPRINTED_BY + ", by its code" * query.is_unreadable
            is_comparable = by in (self._by, "version") if by else not query.is_revised
        self.fingerprint = spellings[0]
        built_by = stored.get("fingerprint", self.fingerprint)
        latest = stored.get("latest", built_by)
        self.is_as_last_time = latest in spellings or not is_comparable
        self.has_changed = built_by not in spellings and (is_comparable or latest != built_by)
        self._built_by = built_by if self.has_changed else self.fingerprint

    @property
    def state(self) -> Json:
        latest = {"latest": self.fingerprint} if self.has_changed else {}
        return {"fingerprint": self._built_by, "fingerprinted_by": self._by, **latest}


def signature(dataset: Dataset) -> Json:
    feed = {"input": "changes"} if dataset.reads_feed else {}
    if not isinstance(write := dataset.write, ByKey):
        return {"mode": "append", **feed}
    by_key: Json = {"keys": sorted(write.keys), "sequence_by": list(write.sequence_by), **feed}
    by_key |= {"ignore_nulls": True} if write.ignore_nulls else {}
    if isinstance(write, Scd2):
        track = None if write.track is None else sorted(write.track)
        return {"mode": "scd2", **by_key, "track": track}
    is_excluded = not set(write.sequence_by).isdisjoint(write.exclude)
    return {"mode": "upsert", **by_key, "sequence_excluded": is_excluded}


def check_signature(target: Target, stored: Json, altered: Alteration) -> None:
    old, new = dict(stored["write"]), signature(target.dataset)
    for option, arrange in (("keys", sorted), ("track", sorted), ("sequence_by", list)):
        if old.get(option):
            old[option] = arrange(map(altered.renamed, old[option]))
    if "input" in new and not stored.get("deliveries"):
        old["input"] = new["input"]  # The feed goes on from the same cursor.
    if old != new:
        old, new = ({"ignore_nulls": False} | it for it in (old, new))
        options = ["mode"] if old["mode"] != new["mode"] else old | new
        cause = "its write mode changed: " + ", ".join(
            f"{it} from {old.get(it)} to {new.get(it)}"
            for it in options
            if old.get(it) != new.get(it)
        )
    elif target.has_other_partitioning:
        cause = "its partition_by changed"
    else:
        return
    raise DeclarationError(f"{target.name}: {cause}. {reset_advice(target.name)}")


def since(snapshot: Snapshot, fields: list[Json] | None, version: int | None) -> Alteration:
    """What has become of `fields`. A state that lacks them has the log's at `version`."""
    now = snapshot.metadata.struct["fields"]
    if fields is None and version is not None and version < snapshot.version:
        try:
            fields = load_snapshot(snapshot.log, version).metadata.struct["fields"]
        except HistoryError:
            fields = None
    return Alteration(now if fields is None else fields, now)


def table_alteration(target: Target, stored: Json) -> Alteration:
    if not stored or (snapshot := target.snapshot) is None:
        return Alteration((), ())
    version = None
    if "columns" not in stored and snapshot.metadata.mapping != "none":
        # A compaction stores the same content again.
        for state in lineage(
            snapshot.log, read_state(snapshot.log, snapshot.transactions[STATE_APP])
        ):
            if state.content == stored:
                version = state.version
    return since(snapshot, stored.get("columns"), version)


def check_columns_kept(
    target: Target, stored: Json, given: pl.Schema, altered: Alteration, *, input_grew: bool
) -> tuple[list[str], list[str]]:
    """Refuse what looks like a renamed column. Gives the columns left null, and warnings."""
    mismatches = list(_mismatches(target, stored, given))
    unfilled = sorted({name for it in mismatches for name in it.lost})
    known = stored.get("unfilled", ())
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


def _mismatches(target: Target, stored: Json, given: pl.Schema) -> Iterator[Mismatch]:
    assert target.snapshot is not None
    write, kept = target.dataset.write, given
    if isinstance(write, ByKey):
        kept = pl.Schema({k: v for k, v in given.items() if k not in write.exclude})
    if isinstance(write, Scd2):
        kept = history_schema(write, given, kept)
    yield Mismatch(target.snapshot.metadata, kept)
    if target.dataset.quarantine and "quarantine" in stored:
        held = Quarantine.of(target).table.snapshot
        if held and held.files:
            named = {f"_input{k}" if k in FEED_COLUMNS else k: v for k, v in given.items()}
            yield Mismatch(held.metadata, named | {FAILED: pl.List(pl.String)})
