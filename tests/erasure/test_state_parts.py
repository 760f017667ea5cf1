import typing

import msgspec

from lakehouse_assets.state import polling, sources
from lakehouse_assets.state.kinds import AnyState
from lakehouse_assets.state.records import Part

REWRITTEN = {
    "DatabaseCursor": {"ranges"},
    "FilesCursor": {"ledger", "delivery_log", "markers"},
    "StreamingState": {"tombstones", "origins", "events", "erased", "quarantine", "table_rules"},
    "SinkState": {"batches", "known", "trimmed"},
    "ViewState": {"operators", "arrangements", "quarantine", "table_rules"},
}
# Offsets, places of rows, and the sequence of a truncate, which is no one's row.
WITHOUT_ROWS = {
    "FilesCursor": {"retracted"},
    "DatabaseCursor": {"ledger", "delivery_log", "nulls"},
    "ExtractCursor": {"ledger"},
    "KafkaCursor": {"ledger", "stale_keys"},
    "StreamingState": {"row_order", "truncates"},
}


def has_parts(kind):
    if kind is Part:
        return True
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        return any(has_parts(field.type) for field in msgspec.structs.fields(kind))
    return any(map(has_parts, typing.get_args(kind)))


def test_every_part_of_a_state_is_rewritten_by_an_erasure_or_holds_no_rows():
    """A new part fails here until erasure/rows.py takes the rows out of it, or it has none."""
    kinds = [
        *typing.get_args(AnyState),
        sources.FilesCursor,
        sources.KafkaCursor,
        polling.DatabaseCursor,
        polling.ExtractCursor,
    ]
    for kind in kinds:
        found = {it.name for it in msgspec.structs.fields(kind) if has_parts(it.type)}
        name = kind.__name__
        assert found == REWRITTEN.get(name, set()) | WITHOUT_ROWS.get(name, set()), name
