"""Giving new change events their `_position` among those that a bronze table has loaded."""

from collections.abc import Collection, Iterator
from functools import cached_property

import polars as pl
import xxhash
from msgspec.structs import replace

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.ingest.change_events.binlog_epochs import place_in_binlog
from lakehouse_assets.ingest.change_events.dms_loads import load_of, with_part
from lakehouse_assets.ingest.change_events.log_snapshots import SNAPSHOTS_KEPT, place_in_log
from lakehouse_assets.ingest.change_events.origins import origins, source_table
from lakehouse_assets.ingest.change_events.positions import Origin
from lakehouse_assets.ingest.names.dms_names import dms_order
from lakehouse_assets.model.sources.schema import ADDED_COLUMNS
from lakehouse_assets.refresh.steps.target import Target
from lakehouse_assets.state.bronze import BronzeState
from lakehouse_assets.state.events import (
    Connector,
    Epoch,
    EventPositions,
    FullLoad,
    LogSnapshots,
    Point,
)
from lakehouse_assets.state.tables import TableState

_READ = ("_op", "_position", "_source_ts", "_event")
_ENCODED = (pl.String, pl.Binary, pl.List(pl.String), pl.List(pl.Binary))


def has_several_tables(state: TableState) -> bool:
    """Whether a bronze table holds the change events of more than one source table."""
    events = _stored(state)
    return events is not None and len(events.tables) > 1


class EventOrder:
    """Corrects `_position` where an event alone does not show its place. One for each commit."""

    def __init__(self, target: Target) -> None:
        assert target.dataset.source is not None
        self._target, self._source = target, target.dataset.source
        # Messages in Avro may be events, which their rows then show.
        self._format = (
            "debezium" if getattr(self._source, "registry", None) else self._source.format
        )
        self.whole_files: Collection[str] = ()
        """The files that wait to be loaded from their start, which shows a reload of DMS."""

    @property
    def as_sent(self) -> tuple[str, ...]:
        """The columns in which no base64 is looked for.

        Earlier releases have filled them, or files have shown that they hold plain numbers.
        """
        return self._seen.as_sent if self._format == "debezium" else ()

    @property
    def stored(self) -> EventPositions | None:
        return self._seen if self._format in ("debezium", "dms") else None

    def retyped(self, columns: Collection[str]) -> EventPositions | None:
        """What to store once these columns have another type, which decodes them."""
        if self._format == "debezium":
            kept = tuple(name for name in self.as_sent if name not in columns)
            self._seen = replace(self._seen, as_sent=kept)
        return self.stored

    def placed(self, rows: pl.DataFrame, delivery: int) -> pl.DataFrame:
        if rows.is_empty() or self._format not in ("debezium", "dms") or "_op" not in rows:
            return rows
        if self._format == "dms":
            return self._of_dms(rows, delivery)
        found = origins(rows.lazy()).collect()
        self._seen = _with_tables(self._seen, found["table"])
        if not self._source.types_values_alone:
            numbers = (it.name for it in rows if _has_fraction(it.dtype) and it.count())
            self._seen = replace(self._seen, as_sent=tuple(sorted({*self.as_sent, *numbers})))
        places = self._places(map(Origin._make, found.iter_rows()))
        return rows.with_columns(_position=pl.Series(places, dtype=pl.String))

    def _places(self, events: Iterator[Origin]) -> list[str | None]:
        epochs = {name: list(it.epochs) for name, it in self._seen.connectors.items()}
        logs = {name: it.log for name, it in self._seen.connectors.items()}
        in_order = self._source.has_ordered_keys

        def connectors() -> dict[str, Connector]:
            return {it: Connector(epochs=tuple(epochs[it]), log=logs[it]) for it in logs}

        def place(event: Origin) -> str | None:
            if event.binlog == "":  # Flink's snapshots have no binlog, and come first.
                return event.place
            if (name := event.connector) not in logs:
                # A connector that begins after the others have ended may be one of them, renamed.
                last = max(connectors().values(), key=lambda it: it.latest, default=Connector())
                start = last if event.time > last.latest else Connector()
                epochs[name], logs[name] = list(start.epochs), start.log
            if event.binlog is not None:
                return place_in_binlog(epochs[name], event)
            logs[name], found = place_in_log(logs[name], event, keys_in_order=in_order)
            return found

        places = [place(event) if event.place else None for event in events]
        self._seen = replace(self._seen, connectors=connectors())
        return places

    def _of_dms(self, rows: pl.DataFrame, delivery: int) -> pl.DataFrame:
        """Place a file of AWS DMS. A reload begins with a truncate, to delete the rows it lacks."""
        tables, name = rows.select(source_table(rows.schema)).to_series(), rows["_file"][0]
        seen = self._seen = _with_tables(self._seen, tables)
        if (order := dms_order(name)) is None:
            return rows
        if order[0]:
            self._seen = replace(seen, last_change=max(seen.last_change, order[1]))
            return rows
        folder = name.rpartition("/")[0]
        load = seen.full_loads.get(_digest(folder), FullLoad())
        if is_start := name in self.whole_files and rows["_row"][0] == 1:
            beside = (dms_order(it) for it in self.whole_files if it.rpartition("/")[0] == folder)
            coming = [it[1] for it in beside if it and not it[0]]
            load = with_part(load, order[1], delivery, coming, seen.last_change)
        self._seen = replace(seen, full_loads={**seen.full_loads, _digest(folder): load})
        first, place = load_of(load, delivery)
        if is_start and first == delivery:
            truncate = {"_op": pl.lit("t"), "_row": pl.lit(0, rows["_row"].dtype)}
            rows = pl.concat([rows.clear(1).with_columns(**truncate, _file=pl.lit(name)), rows])
        return rows.with_columns(_position=pl.lit(place))

    @cached_property
    def _seen(self) -> EventPositions:
        standing, snapshot = self._target.standing, self._target.snapshot
        seen = _stored(standing.content)
        if seen is None and snapshot and all(name in snapshot.metadata.schema for name in _READ):
            seen = _from_rows(snapshot)
        seen = seen or EventPositions()
        # Later tables keep the positions of a load that a restore has undone.
        undone = _stored(standing.undone.content) if standing.undone else None
        return replace(undone, as_sent=seen.as_sent) if undone else seen


def _stored(state: TableState) -> EventPositions | None:
    return state.events if isinstance(state, BronzeState) else None


def _with_tables(seen: EventPositions, names: pl.Series) -> EventPositions:
    digests = map(_digest, names.drop_nulls().unique())
    return replace(seen, tables=tuple(sorted({*seen.tables, *digests})[:2]))


def _from_rows(snapshot: Snapshot) -> EventPositions:
    """Rebuild the state from the rows of a table that has none. They keep their positions."""
    place, time, sent = pl.col("place"), pl.col("time"), pl.col("sent")
    groups = (
        origins(scan(snapshot, _READ))
        .filter(place.is_not_null(), pl.col("binlog").ne_missing(""))
        .with_columns(
            snapshot=pl.when(pl.col("is_snapshot") & pl.col("binlog").is_null()).then(place)
        )
        .group_by("connector", "binlog", "server", "snapshot")
        .agg(
            low=place.min(),
            high=place.max(),
            earliest=time.min(),
            latest=time.max(),
            first_sent=sent.min(),
            last_sent=sent.max(),
            commit=pl.col("previous_commit").max().fill_null(0),
        )
        .collect(engine="streaming")
    )
    connectors = {
        str(name): Connector(epochs=_epochs(part), log=_log(part))
        for (name,), part in groups.sort("connector", "high").group_by("connector")
    }
    schema = snapshot.metadata.schema
    plain = (it for it, kind in schema.items() if kind in _ENCODED or _has_fraction(kind))
    as_sent = tuple(it for it in plain if it not in (*_READ, *ADDED_COLUMNS))
    seen = EventPositions(connectors=connectors, as_sent=as_sent)
    tables = scan(snapshot, _READ).select(source_table(pl.Schema()).unique())
    return _with_tables(seen, tables.collect(engine="streaming").to_series())


def _has_fraction(dtype: pl.DataType) -> bool:
    return dtype.is_float() or dtype.is_decimal()


def _digest(name: str) -> str:
    return xxhash.xxh64_hexdigest(name.encode())


def _epochs(groups: pl.DataFrame) -> tuple[Epoch, ...]:
    if (found := groups.drop_nulls("binlog")).is_empty():
        return ()
    span = found.select(pl.min("low", "earliest"), pl.max("high", "latest")).row(0, named=True)
    binlogs, servers = tuple(sorted({*found["binlog"]})), tuple(sorted({*found["server"]} - {0}))
    return (Epoch(**span, binlogs=binlogs, servers=servers, last_server=found["server"][-1]),)


def _log(groups: pl.DataFrame) -> LogSnapshots:
    found, log = groups.filter(pl.col("binlog").is_null()), LogSnapshots()
    for it in found.filter(pl.col("snapshot").is_null()).iter_rows(named=True):
        span = {name: it[name] for name in ("low", "latest", "first_sent", "last_sent")}
        last = it["commit"], int(it["high"]) if it["high"].isdecimal() else 0
        log = LogSnapshots(**span, last=last)
    # As if sent after every change so far, so that none of those moves if it comes again.
    after = log.last_sent and log.last_sent + 1
    snapshots = found.drop_nulls("snapshot").select("snapshot", "first_sent").tail(SNAPSHOTS_KEPT)
    points = [
        Point(place=at, at=at, sent=max(sent, after), before=log.last)
        for at, sent in snapshots.rows()
    ]
    points.sort(key=lambda it: it.sent)
    return replace(log, points=tuple(points), high=max(found["high"], default=""))
