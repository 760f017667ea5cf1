"""Rewrites grouping sets as one plain aggregate, over a copy of each row for each set."""

from collections.abc import Sequence
from dataclasses import replace

from lakehouse_assets.expressions.functions.scalar import case
from lakehouse_assets.expressions.typing.casts import cast
from lakehouse_assets.expressions.typing.values import NULL, Value, number
from lakehouse_assets.sql.plan.building import FALSE, TRUE, NewName, count_of_rows
from lakehouse_assets.sql.plan.nodes import Aggregate, Extend, Join, Node, Reuse, Union, Values
from lakehouse_assets.sql.plan.traversal import outer_columns


def expanded(node: Aggregate, new_name: NewName) -> Node:
    assert node.sets is not None
    # Of no rows there is nothing to copy, so a total that is wanted even so is computed apart.
    totals = [each for each in node.sets if not each and node.has_empty_totals]
    sets = [each for each in node.sets if each or not node.has_empty_totals]
    if totals and node.sets[1:] and not outer_columns(node.input):
        node = replace(node, input=Reuse(node.input, {name: name for name in node.input.schema}))
    parts = [_grouped(node, sets, new_name)] if sets else []
    parts += [_total(node, new_name)] * len(totals)
    if len(parts) == 1:
        return parts[0]
    return Union(parts, {name: [node.column(name)] * len(parts) for name in node.schema})


def _grouped(node: Aggregate, sets: Sequence[Sequence[str]], new_name: NewName) -> Node:
    place, flags = new_name("set"), {name: new_name("in set") for name in node.keys}
    columns = {place: [number(str(each)) for each in range(len(sets))]}
    columns |= {flags[key]: [TRUE if key in each else FALSE for each in sets] for key in node.keys}
    groupings = {name: call for name, call in node.calls.items() if call.op == "grouping"}
    for name, call in groupings.items():
        columns[name] = [_grouping(call, each) for each in sets]
    table = Values(columns)
    keys = {name: table.column(name) for name in (place, *groupings)}
    keys |= {name: case([table.column(flags[name])], [key]) for name, key in node.keys.items()}
    calls = {name: call for name, call in node.calls.items() if name not in groupings}
    return Aggregate(Join("inner", node.input, table), keys, calls)


def _total(node: Aggregate, new_name: NewName) -> Node:
    groupings = {name: call for name, call in node.calls.items() if call.op == "grouping"}
    calls = {name: call for name, call in node.calls.items() if name not in groupings}
    constants = {name: cast(NULL, key.dtype) for name, key in node.keys.items()}
    constants |= {name: _grouping(call, ()) for name, call in groupings.items()}
    return Extend(
        Aggregate(node.input, {}, calls or {new_name("count"): count_of_rows()}), constants
    )


def _grouping(call: Value, keys: Sequence[str]) -> Value:
    bits = "".join("0" if each.sql in keys else "1" for each in call.args)
    return cast(number(str(int(bits, 2))), call.dtype)
