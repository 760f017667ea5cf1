"""Column lineage: the input columns that each output column is computed from."""

from collections.abc import Collection

import polars as pl

from lakehouse_assets.ivm.algebra.nodes import Constant, Join, Node, Origin, Source, bottom_up

NO_INPUT = -1
"""The input number for a column of a constant frame inside the plan."""


def column_origins(root: Node) -> dict[str, set[Origin]]:
    origins: dict[Node, dict[str, set[Origin]]] = {}
    for node in bottom_up(root):
        if isinstance(node, Source | Constant):
            number = node.number if isinstance(node, Source) else NO_INPUT
            origins[node] = {name: {(number, name)} for name in node.schema}
            continue
        origins[node] = {
            name: {
                origin
                for number, column in _made_from(node, name)
                for origin in origins[node.inputs[number]][column]
            }
            for name in node.schema
        }
    return origins[root]


def _made_from(node: Node, name: str) -> Collection[Origin]:
    """Narrow a node's lineage, which lists all that it reads, to what the column is made from."""
    read = node.lineage.get(name, frozenset())
    if len(read) > 1 and isinstance(node, Join):
        return _join_key(node, name, read) or read
    if len(read) > 1 and node.label == "group_by" and name in node.passes:
        return [node.passes[name]]
    if len(read) > 1 and node.label == "unnest":
        return _holding_struct(node.inputs[0].schema, name, read) or read
    return read


def _join_key(join: Join, name: str, read: Collection[Origin]) -> list[Origin]:
    # A join gives the left's columns, then the right's. A right join drops the left's keys.
    (left, right), names = (side.schema for side in join.inputs), join.schema.names()
    from_left = len(names) - len(right) if join.how == "right" else len(left)
    if names.index(name) >= from_left:
        before_suffix = (it for it in read if it[0] == 1 and name.startswith(it[1]))
        return sorted(before_suffix, key=lambda it: len(it[1]))[-1:]
    is_coalesced = join.how == "full" and len(names) < len(left) + len(right)
    pairs = zip(*join.keys, strict=True) if is_coalesced else ()
    return [(0, name), *((1, b.column) for a, b in pairs if a.column == name and b.column)]


def _holding_struct(schema: pl.Schema, name: str, read: Collection[Origin]) -> list[Origin]:
    return [
        (number, column)
        for number, column in read
        if isinstance(dtype := schema[column], pl.Struct)
        and any(
            # With a separator, a field's name follows its struct's.
            name == field.name or (name.startswith(column) and name.endswith(field.name))
            for field in dtype.fields
        )
    ]
