"""Whether a table's rows have changed in a way that the log does not carry. No I/O."""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from lakehouse_assets.ingest.postgres.pgoutput import Decoder
from lakehouse_assets.ingest.schema.columns import loose
from lakehouse_assets.state.postgres import PostgresCursor, Shape

FIRST_USER_OID = 16384
"""Only a type of the user's own can hold an enum or a composite."""


class Alteration(NamedTuple):
    cause: str
    removes_keys: bool
    """Then the new snapshot begins with a truncate."""


def alterations(
    cursor: PostgresCursor, new: Shape, born_empty: Collection[int], held: Collection[str]
) -> Iterator[Alteration]:
    """`born_empty` are the new partitions that brought no row. `held` are bronze's columns."""
    old = cursor.shape
    if cursor.unexplained:
        yield Alteration(cursor.unexplained, removes_keys=True)
    is_rewritten = any(new.files.get(it, file) != file for it, file in old.files.items())
    before, taken = {it.number: it for it in old.columns}, {loose(it) for it in held}
    for column in new.columns:
        was, is_key = before.get(column.number), column.name in new.key or not new.key
        if was is None:
            if column.is_filled or is_rewritten or loose(column.name) in taken:
                yield Alteration(f'the column "{column.name}" was added', column.name in new.key)
        elif was.name != column.name:
            yield Alteration(f'the column "{was.name}" was renamed', removes_keys=False)
        elif was.type != column.type or (is_rewritten and was.version != column.version):
            yield Alteration(f'the column "{column.name}" was altered', is_key)
    is_key = any(it.type >= FIRST_USER_OID for it in new.columns if it.name in new.key)
    if not old.labels.items() <= new.labels.items():
        yield Alteration("an enum's label was renamed or dropped", is_key or not new.key)
    if any(new.composites.get(it, count) != count for it, count in old.composites.items()):
        yield Alteration("a composite type gained or lost an attribute", is_key or not new.key)
    if not old.attached.items() <= new.attached.items():
        yield Alteration("a partition was detached or dropped", removes_keys=True)
    elif is_rewritten and old.attached:  # The log has no truncate of a single partition.
        yield Alteration("a partition was truncated or rewritten", removes_keys=True)
    if new.attached.keys() - old.attached.keys() - {*born_empty}:
        yield Alteration("a partition was attached", removes_keys=True)


def undone(decoder: Decoder, old: Shape, new: Shape) -> str:
    """What was altered and then put back, so that only the log shows it."""
    if decoder.relations - {new.oid, *new.attached, *old.attached}:
        return "a partition came and went"
    before = {(it.number, it.name): at for at, it in enumerate(old.columns)}
    for names in sorted(decoder.headers):
        last = -1
        for at, it in enumerate(new.columns):
            # A column keeps its place, but for those that are dropped before it.
            if (was_at := before.get((it.number, it.name))) is not None:
                if it.name not in names[max(at, last + 1) : was_at + 1]:
                    return f'the column "{it.name}" had another name for a while'
                last = names.index(it.name)
    return ""
