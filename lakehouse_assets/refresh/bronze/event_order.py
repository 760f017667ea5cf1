"""What a bronze table remembers of its change events, to place the next ones among them."""

from collections.abc import Collection
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

import polars as pl
import xxhash

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.actions import Json
from lakehouse_assets.delta.scan.scanning import scan
from lakehouse_assets.ingest.change_events.binlog_epochs import Epoch, place_in_binlog
from lakehouse_assets.ingest.change_events.dms_loads import FullLoad
from lakehouse_assets.ingest.change_events.log_snapshots import SNAPSHOTS_KEPT, LogSnapshots, Point
from lakehouse_assets.ingest.change_events.origins import origins, source_table
from lakehouse_assets.ingest.change_events.positions import LOWEST, Origin
from lakehouse_assets.ingest.names.dms_names import dms_order
from lakehouse_assets.model.sources.kafka import Kafka
from lakehouse_assets.model.sources.schema import ADDED_COLUMNS
from lakehouse_assets.refresh.steps.target import Target

_KEY = "events"
_READ = ("_op", "_position", "_source_ts", "_event")
_ENCODED = (pl.String, pl.Binary, pl.List(pl.String), pl.List(pl.Binary))


@dataclass
class _Connector:
    epochs: list[Epoch] = field(default_factory=list)
    log: LogSnapshots = field(default_factory=LogSnapshots)

    @property
    def latest(self) -> int:
        times = [it.latest for it in self.epochs] + [it.sent for it in self.log.points[-1:]]
        return max([self.log.latest, *times])


@dataclass
class _Seen:
    connectors: dict[str, _Connector] = field(default_factory=dict)
    as_sent: list[str] = field(default_factory=list)
    full_loads: dict[str, FullLoad] = field(default_factory=dict)
    """DMS's, by a digest of the table's folder."""
    last_change: str = LOWEST
    """The time in the name of DMS's latest file of changes."""
    tables: list[str] = field(default_factory=list)
    """Digests of up to two source tables' names, which shows whether there are several."""

    def note_tables(self, names: pl.Series) -> None:
        digests = map(_digest, names.drop_nulls().unique())
        self.tables = sorted({*self.tables, *digests})[:2]


def has_several_tables(content: Json) -> bool:
    """Of a bronze table's state."""
    return len(content.get(_KEY, {}).get("tables", ())) > 1


class EventOrder:
    """Corrects `_position` where an event alone does not show its place. One for each commit."""

    def __init__(self, target: Target) -> None:
        self._target, source = target, target.dataset.source
        self._format = source.format if source else None
        self._is_topic = isinstance(source, Kafka)
        self.whole_files: Collection[str] = ()
        """The files that wait to be loaded from their start, which shows a reload of DMS."""

    @property
    def as_sent(self) -> list[str]:
        """The columns in which no base64 is looked for.

        Earlier releases have filled them, or files have shown that they hold plain numbers.
        """
        return self._seen.as_sent if self._format == "debezium" else []

    @property
    def stored(self) -> Json:
        """Its part of the table's state."""
        return {_KEY: asdict(self._seen)} if self._format in ("debezium", "dms") else {}

    def retyped(self, columns: Collection[str]) -> Json:
        """Its part of the state once these columns have another type, which decodes them."""
        if self._format == "debezium":
            self._seen.as_sent = [name for name in self.as_sent if name not in columns]
        return self.stored

    def placed(self, rows: pl.DataFrame, delivery: int) -> pl.DataFrame:
        if rows.is_empty() or self._format not in ("debezium", "dms"):
            return rows
        if self._format == "dms":
            return self._of_dms(rows, delivery)
        found = origins(rows.lazy()).collect()
        self._seen.note_tables(found["table"])
        if not self._is_topic:  # A message is judged alone.
            numbers = (it.name for it in rows if _has_fraction(it.dtype) and it.count())
            self._seen.as_sent = sorted({*self._seen.as_sent, *numbers})
        events = map(Origin._make, found.iter_rows())
        places = [self._place(event) if event.place else None for event in events]
        return rows.with_columns(_position=pl.Series(places, dtype=pl.String))

    def _place(self, event: Origin) -> str | None:
        if event.binlog == "":  # Flink's snapshots have no binlog, and come first.
            return event.place
        connectors = self._seen.connectors
        if event.connector not in connectors:
            # A connector that begins after the others have ended may be one of them, renamed.
            last = max(connectors.values(), key=lambda it: it.latest, default=_Connector())
            follows = event.time > last.latest
            connectors[event.connector] = deepcopy(last) if follows else _Connector()
        connector = connectors[event.connector]
        if event.binlog is None:
            return connector.log.place(event, keys_in_order=self._is_topic)
        return place_in_binlog(connector.epochs, event)

    def _of_dms(self, rows: pl.DataFrame, delivery: int) -> pl.DataFrame:
        """A reload begins with a truncate, since the source no longer has the rows it lacks."""
        seen, name = self._seen, rows["_file"][0]
        seen.note_tables(rows.select(source_table(rows.schema)).to_series())
        if (order := dms_order(name)) is None:
            return rows
        if order[0]:
            seen.last_change = max(seen.last_change, order[1])
            return rows
        folder = name.rpartition("/")[0]
        load = seen.full_loads.setdefault(_digest(folder), FullLoad())
        if is_start := name in self.whole_files and rows["_row"][0] == 1:
            beside = (dms_order(it) for it in self.whole_files if it.rpartition("/")[0] == folder)
            coming = [it[1] for it in beside if it and not it[0]]
            load.begin(order[1], delivery, coming, seen.last_change)
        first, place = load.load_of(delivery)
        if is_start and first == delivery:
            truncate = {"_op": pl.lit("t"), "_row": pl.lit(0, rows["_row"].dtype)}
            rows = pl.concat([rows.clear(1).with_columns(**truncate, _file=pl.lit(name)), rows])
        return rows.with_columns(_position=pl.lit(place))

    @cached_property
    def _seen(self) -> _Seen:
        standing, snapshot, seen = self._target.standing, self._target.snapshot, _Seen()
        if _KEY in standing.content:
            seen = _from_state(standing.content)
        elif snapshot and all(name in snapshot.metadata.schema for name in _READ):
            seen = _from_rows(snapshot)
        # Later tables keep the positions of a load that a restore has undone.
        if standing.undone and _KEY in standing.undone.content:
            return replace(_from_state(standing.undone.content), as_sent=seen.as_sent)
        return seen


def _from_state(content: Json) -> _Seen:
    stored = deepcopy(content[_KEY])
    connectors = {
        name: _Connector(
            [Epoch(**each) for each in it["epochs"]],
            LogSnapshots(**it["log"] | {"points": [Point(**at) for at in it["log"]["points"]]}),
        )
        for name, it in stored["connectors"].items()
    }
    loads = {name: FullLoad(**it) for name, it in stored["full_loads"].items()}
    return _Seen(**stored | {"connectors": connectors, "full_loads": loads})


def _from_rows(snapshot: Snapshot) -> _Seen:
    """Sum up, once, a table that has no such state. Its events keep their positions."""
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
        str(name): _Connector(_epochs(part), _log(part))
        for (name,), part in groups.sort("connector", "high").group_by("connector")
    }
    schema = snapshot.metadata.schema
    plain = (it for it, kind in schema.items() if kind in _ENCODED or _has_fraction(kind))
    seen = _Seen(connectors, [it for it in plain if it not in (*_READ, *ADDED_COLUMNS)])
    tables = scan(snapshot, _READ).select(source_table(pl.Schema()).unique())
    seen.note_tables(tables.collect(engine="streaming").to_series())
    return seen


def _has_fraction(dtype: pl.DataType) -> bool:
    return dtype.is_float() or dtype.is_decimal()


def _digest(name: str) -> str:
    return xxhash.xxh64_hexdigest(name.encode())


def _epochs(groups: pl.DataFrame) -> list[Epoch]:
    if (found := groups.drop_nulls("binlog")).is_empty():
        return []
    span = found.select(pl.min("low"), pl.max("high"), pl.min("earliest"), pl.max("latest")).row(0)
    epoch = Epoch(*span)
    epoch.binlogs = sorted(set(found["binlog"]))
    epoch.servers, epoch.last_server = sorted(set(found["server"]) - {0}), found["server"][-1]
    return [epoch]


def _log(groups: pl.DataFrame) -> LogSnapshots:
    found = groups.filter(pl.col("binlog").is_null())
    log = LogSnapshots(high=max(found["high"], default=""))
    for it in found.filter(pl.col("snapshot").is_null()).iter_rows(named=True):
        log.low, log.latest = it["low"], it["latest"]
        log.first_sent, log.last_sent = it["first_sent"], it["last_sent"]
        log.last = [it["commit"], int(it["high"]) if it["high"].isdecimal() else 0]
    # As if sent after every change so far, so that none of those moves if it comes again.
    after = log.last_sent and log.last_sent + 1
    snapshots = found.drop_nulls("snapshot").select("snapshot", "first_sent").tail(SNAPSHOTS_KEPT)
    points = (Point(at, at, max(sent, after), 0, log.last) for at, sent in snapshots.rows())
    log.points = sorted(points, key=lambda it: it.sent)
    return log
