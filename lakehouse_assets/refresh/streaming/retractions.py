"""Refusing an input's deletes and updates that a streaming table cannot take back."""

import polars as pl

from lakehouse_assets.delta.log.snapshot import Snapshot
from lakehouse_assets.delta.operations.merging import is_before
from lakehouse_assets.errors import DataError
from lakehouse_assets.model.properties import CHANGE_FEED
from lakehouse_assets.model.writes import ByKey
from lakehouse_assets.refresh.steps.decisions import reset_advice


def deleted_error(table: str, source: Snapshot, count: int) -> DataError:
    switch = "" if source.metadata.is_on(CHANGE_FEED) else f" (it lacks {CHANGE_FEED})"
    return DataError(
        f"{table}: {count:,} row(s) were deleted from its first input {source.name}, or "
        f"replaced with no update in its change feed{switch}. A streaming table cannot "
        "take rows back. Give it lh.changes(input), which has the deletes too, or leave out "
        f"write= to make it a view, and reset it. {reset_advice(table)}"
    )


def check_overridden(
    table: str, source: Snapshot, write: ByKey, new: pl.DataFrame, old: pl.DataFrame
) -> None:
    """Refuse an update unless its new image supersedes all that its old image wrote."""
    keys, sequence = list(write.keys), list(write.sequence_by)
    # A value that the new image lacks would be taken from the old one.
    values = [it for it in old.columns if it not in write.exclude] if write.ignore_nulls else []
    values = [it for it in values if it in new.columns]
    old, new = (it.select(*dict.fromkeys([*keys, *sequence, *values])) for it in (old, new))
    newest = (new.sort(sequence) if sequence else new).unique(keys, keep="last")
    newest = newest.with_columns(__lh_found=True)
    beside = old.select(keys).join(newest, keys, "left", maintain_order="left")
    stays = beside["__lh_found"].is_null() | is_before(beside, old, sequence)
    for name in values:
        stays |= beside[name].is_null() & old[name].is_not_null()
    if count := stays.sum():
        raise DataError(
            f"{table}: {count:,} row(s) that it took in were updated in {source.name}, and their "
            "old images would stay: the new image has another key, a lower sequence or a null for "
            "ignore_nulls, or the function or a rule removes it, where delete_when would delete "
            "its key. To take each image that the input's commits leave, give it "
            'lh.changes(input), and keep the rows whose _change_type is "insert" or '
            '"update_postimage": it then carries on. To follow the input as it stands, leave out '
            "write= to make it a view, and reset it. " + reset_advice(table)
        )
