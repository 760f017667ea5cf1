"""Compiles the calls that need their arguments as written: schemas, options and column names."""

from collections.abc import Callable, Sequence

import polars as pl
from sqlglot import exp

from lakehouse_assets.expressions.errors import SqlError, suggest, unsupported
from lakehouse_assets.expressions.functions import json_functions
from lakehouse_assets.expressions.functions.array_functions import zipped
from lakehouse_assets.expressions.functions.json_functions import FORMAT_OPTIONS, Options
from lakehouse_assets.expressions.parser.tokens import Words
from lakehouse_assets.expressions.typing.signatures import literal_of
from lakehouse_assets.expressions.typing.types import Type, parsed_type
from lakehouse_assets.expressions.typing.values import Value

Compile = Callable[[exp.Expr], Value]


def _from_json(
    of: Compile, value: exp.Expr, schema: exp.Expr, options: exp.Expr | None = None
) -> Value:
    dtype = _schema(literal_of(of(schema), str, "the schema"))
    return json_functions.from_json(of(value), dtype, _options(of, options, "mode"))


def _to_json(of: Compile, value: exp.Expr, options: exp.Expr | None = None) -> Value:
    return json_functions.to_json(of(value), _options(of, options, "ignoreNullFields"))


def _arrays_zip(of: Compile, *arrays: exp.Expr) -> Value:
    names = [
        each.name if isinstance(each, exp.Column | exp.Dot) else str(place)
        for place, each in enumerate(arrays)
    ]
    return zipped(names, list(map(of, arrays)))


def _schema(text: str) -> Type:
    """Read a type, or a list of columns such as `a INT, b STRING`."""

    def column() -> tuple[str, Type]:
        name = words.identifier()
        words.accept(":")
        return name, parsed_type(words.data_type())

    try:
        words = Words(text)
        if words.sees("STRUCT <", "ARRAY <", "MAP <"):
            dtype = parsed_type(words.data_type())
        else:
            columns = words.separated(column)
            if len({name.lower() for name, _ in columns}) < len(columns):
                raise SqlError("It names a field twice.")
            dtype = pl.Struct(dict(columns))
        words.end()
    except SqlError as error:
        raise SqlError(f"The schema is not like 'a INT, b ARRAY<STRING>'. {error}") from None
    return dtype


def _options(of: Compile, node: exp.Expr | None, own: str) -> Options:
    if node is None:
        return {}
    if (
        not isinstance(node, exp.Anonymous)
        or node.name.lower() != "map"
        or len(node.expressions) % 2
    ):
        raise SqlError("Write the options out, as in map('dateFormat', 'dd/MM/yyyy').")
    texts: Sequence[str] = [literal_of(of(each), str, "each option") for each in node.expressions]
    known = (own, *FORMAT_OPTIONS)
    for name in texts[::2]:
        if name.lower() not in map(str.lower, known):
            raise unsupported(f"The option {name}", advice=suggest(name, known, "options"))
    return dict(zip(map(str.lower, texts[::2]), texts[1::2], strict=True))


AS_WRITTEN: dict[str, Callable[..., Value]] = {
    "from_json": _from_json,
    "to_json": _to_json,
    "arrays_zip": _arrays_zip,
}
