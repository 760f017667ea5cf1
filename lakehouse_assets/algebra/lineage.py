"""Which of its inputs' columns each column of a plan is computed from."""

from lakehouse_assets.algebra.nodes import Node, Origin, Source, bottom_up


def column_origins(root: Node) -> dict[str, set[Origin]]:
    origins: dict[Node, dict[str, set[Origin]]] = {}
    for node in bottom_up(root):
        if isinstance(node, Source):
            origins[node] = {name: {(node.number, name)} for name in node.schema}
            continue
        origins[node] = {
            name: {
                origin
                for number, column in node.lineage.get(name, ())
                for origin in origins[node.inputs[number]][column]
            }
            for name in node.schema
        }
    return origins[root]
