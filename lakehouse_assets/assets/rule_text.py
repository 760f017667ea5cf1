"""A rule's expression as it was written, read from the source of the call that made it."""

import ast
import linecache
import re
from contextlib import suppress
from textwrap import dedent

from lakehouse_assets.model.expectations import Expectation
from lakehouse_assets.resources.asset_metadata import code_span

_SELF_EVIDENT = {"pl", "polars", "cs", "date", "datetime", "timedelta", "Decimal"}


def rule_text(rule: Expectation) -> str:
    """Markdown. Polars' own spelling follows where the source leaves a variable's value open."""
    by_polars = code_span(str(rule.expr))
    if (found := _written(rule)) is None:
        return by_polars
    text, node = found
    fence = "`" * max(max(map(len, re.findall("`+", text)), default=0) + 1, 3)
    block = f"{fence}python\n{text}\n{fence}" if "\n" in text else code_span(text)
    names = {it.id for it in ast.walk(node) if isinstance(it, ast.Name)}
    return block if names <= _SELF_EVIDENT else f"{block}\n\nWith its variables: {by_polars}"


def _written(rule: Expectation) -> tuple[str, ast.expr] | None:
    if rule.written_at is None:
        return None
    file, *end = rule.written_at
    linecache.checkcache(file)
    source, nodes = "".join(linecache.getlines(file)), []
    with suppress(SyntaxError):
        nodes = list(ast.walk(ast.parse(source)))
    calls = (it for it in nodes if isinstance(it, ast.Call))
    call = next((it for it in calls if [it.end_lineno, it.end_col_offset] == end), None)
    # Another function, such as `map`, may have made the call.
    if call is None or ast.unparse(call.func).rpartition(".")[2] != rule.action:
        return None
    node = next(
        iter([*call.args[1:], *(it.value for it in call.keywords if it.arg == "expr")]), None
    )
    if isinstance(node, ast.Name):
        node = _assigned(node.id, nodes)
    text = node and ast.get_source_segment(source, node)
    return (_unindented(text), node) if node and text else None


def _assigned(name: str, nodes: list[ast.AST]) -> ast.expr | None:
    """The value of a variable that the file binds just once."""
    bindings = [
        it
        for it in nodes
        if (isinstance(it, ast.Name) and it.id == name and isinstance(it.ctx, ast.Store))
        or (isinstance(it, ast.arg) and it.arg == name)
        or (isinstance(it, ast.alias) and name in (it.name, it.asname))
    ]
    assignments = (it for it in nodes if isinstance(it, ast.Assign))
    return next((it.value for it in assignments if it.targets == bindings), None)


def _unindented(text: str) -> str:
    first, newline, rest = text.partition("\n")
    return first + newline + dedent(rest)
