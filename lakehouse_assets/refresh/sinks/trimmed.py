"""The rows that `keep=` has trimmed from a sink's input. Its target still has them."""

from collections.abc import Iterable, Sequence

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.protocol.schema import CHANGE_TYPE, widens
from lakehouse_assets.delta.scan.scanning import skipping_scan
from lakehouse_assets.delta.state.removals import trimmed
from lakehouse_assets.refresh.sinks.netting import Signed
from lakehouse_assets.refresh.sinks.outbox import Outbox
from lakehouse_assets.refresh.streaming.late_columns import padded
from lakehouse_assets.state.kinds import SinkState
from lakehouse_assets.state.records import Part

_DELIVERY = pl.col("_delivery")


def split(
    outbox: Outbox, state: SinkState, source: Snapshot, schema: pl.Schema
) -> tuple[Signed, Signed | None, Sequence[Part]]:
    """Of the sink's copy: what mirrors `source`, what is newly trimmed, and what was before."""
    if state.input.id != source.metadata.id or not (last := trimmed(source)):
        return outbox.signed(state.known, schema), None, state.trimmed
    # A restore may have brought some back.
    old = skipping_scan(source).filter(last >= _DELIVERY)
    back = old.select(_DELIVERY.unique()).collect().to_series()
    mixed, apart = (state.trimmed, ()) if len(back) else ((), state.trimmed)
    known = outbox.signed([*state.known, *mixed], schema)
    is_gone = (last >= _DELIVERY) & ~_DELIVERY.is_in(back.implode())
    sides = known.added, known.removed
    stays, gone = ([it.remove(is_gone) for it in sides], [it.filter(is_gone) for it in sides])
    return Signed(*stays), Signed(*gone), apart


def as_changes(frames: Iterable[pl.DataFrame], now: pl.Schema, kind: str) -> Iterable[pl.DataFrame]:
    """The rows with today's columns too, and in today's types where those only widened."""
    for rows in frames:
        own = rows.drop(CHANGE_TYPE).schema
        fitting = {k: v for k, v in now.items() if k not in own or widens(own[k], v)}
        whole = padded(rows.lazy(), pl.Schema({**now, **own, **fitting}))
        yield whole.with_columns(pl.lit(kind).alias(CHANGE_TYPE)).collect()
