"""The keys whose row a reset could change, since it takes a table's feeds one after the other."""

from collections.abc import Sequence

import polars as pl

from lakehouse_assets.ivm.streaming.arrival import BATCH
from lakehouse_assets.model.sources.schema import RESERVED_START
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.resets.revivals import events_of
from lakehouse_assets.refresh.streaming.feeds.flows import FEED_SPAN, Flow


def contested_keys(write: ByKey, fed: Sequence[tuple[Flow, pl.LazyFrame]]) -> int:
    """How many keys have differing events in several feeds, which no sequence tells apart."""
    events = events_of(write, fed)
    values = [it for it in events.collect_schema() if not it.startswith(RESERVED_START)]
    place = list(dict.fromkeys([*write.keys, *write.sequence_by]))
    feed, row = (pl.col(BATCH) // FEED_SPAN).alias(BATCH), pl.struct(values).hash()
    is_tied = (feed.min() < feed.max()) & (row.min() < row.max())
    tied = events.group_by(place).agg(is_tied).filter(BATCH)
    return int(tied.select(write.keys).unique().select(pl.len()).collect().item())
