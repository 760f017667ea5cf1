"""Spark's functions of JSON text."""

from collections.abc import Mapping, Sequence

import polars as pl

from lakehouse_assets.expressions.errors import SqlError, unsupported
from lakehouse_assets.expressions.functions.time_patterns import formatted, parsed
from lakehouse_assets.expressions.rowwise import json_paths, json_schemas
from lakehouse_assets.expressions.rowwise.calling import Maker, rowwise_sql
from lakehouse_assets.expressions.rowwise.json_paths import Step
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.casts import cast, field_of, implicitly, struct_of
from lakehouse_assets.expressions.typing.signatures import Function, literal_of
from lakehouse_assets.expressions.typing.types import INT, STRING, Type
from lakehouse_assets.expressions.typing.values import Value, bind_once, text, text_sql, typed

Options = Mapping[str, str]
"""By their names in lower case."""

_FORMATS = {
    types.DATE: ("dateformat", "yyyy-MM-dd"),
    types.TIMESTAMP: ("timestampformat", "yyyy-MM-dd'T'HH:mm:ss.SSS'Z'"),
    types.TIMESTAMP_NTZ: ("timestampntzformat", "yyyy-MM-dd'T'HH:mm:ss.SSS"),
}
FORMAT_OPTIONS = ("dateFormat", "timestampFormat", "timestampNTZFormat")
# DuckDB takes these for JSON, and Spark does not.
_LAX = text_sql(r"(?i)[\[,:]\s*-?(nan|inf)|,\s*[\]}]")


def from_json(value: Value, dtype: Type, options: Options) -> Value:
    mode = options.get("mode", "PERMISSIVE").upper()
    if not dtype.is_nested() or mode not in ("PERMISSIVE", "FAILFAST"):
        raise SqlError("It reads a struct, an array or a map, in the mode PERMISSIVE or FAILFAST.")
    settings = _shape(dtype), mode == "FAILFAST"
    fitted = rowwise_sql(json_schemas.from_json, settings, implicitly(value, STRING).sql)
    raw = typed(f"CAST({fitted} AS JSON)", _with_text_for_times(dtype))
    return typed(_with_times(raw, dtype, options, safe=mode != "FAILFAST"), dtype)


def _shape(dtype: Type) -> json_schemas.Shape:
    if isinstance(dtype, pl.Struct):
        return ["struct", {field.name: _shape(field.dtype) for field in dtype.fields}]
    if isinstance(dtype, pl.List):
        return ["array", _shape(dtype.inner)]
    if isinstance(dtype, pl.Map):
        if dtype.key != STRING:
            raise SqlError("The keys of a map in JSON are strings.")
        return ["map", _shape(dtype.value)]
    if dtype.is_decimal():
        return ["decimal", dtype.precision, dtype.scale]
    return [types.spark_name(dtype)]


def _with_text_for_times(dtype: Type) -> Type:
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _with_text_for_times(field.dtype) for field in dtype.fields})
    if isinstance(dtype, pl.List):
        return pl.List(_with_text_for_times(dtype.inner))
    if isinstance(dtype, pl.Map):
        return pl.Map(STRING, _with_text_for_times(dtype.value))
    return STRING if types.is_moment(dtype) else dtype


def _with_times(raw: Value, dtype: Type, options: Options, *, safe: bool) -> str:
    """SQL that reads the dates and times in `raw`, by the same casts as elsewhere."""

    def inner(sql: str, of: Type) -> str:
        return _with_times(Value(sql, _with_text_for_times(of)), of, options, safe=safe)

    if raw.dtype == dtype:
        return raw.sql
    if isinstance(dtype, pl.Struct):
        whole = Value("v", raw.dtype)
        fields = {it.name: inner(field_of(whole, it.name).sql, it.dtype) for it in dtype.fields}
        return bind_once(raw.sql, struct_of(fields, "v"))
    if isinstance(dtype, pl.Map):
        items = inner("map_values(v)", pl.List(dtype.value))
        return bind_once(raw.sql, f"map(map_keys(v), {items})")
    if isinstance(dtype, pl.List):
        # One element that cannot be read makes the whole array null.
        read = f"list_transform(v, lambda e: {inner('e', dtype.inner)})"
        return bind_once(raw.sql, f"CASE WHEN list_count({read}) = list_count(v) THEN {read} END")
    written = Value("substr(v, 2)", STRING)
    moment = cast(written, dtype, safe=safe)
    if pattern := options.get(_FORMATS[dtype][0]):
        moment = parsed(written.sql, text(pattern), dtype, safe=safe)
    seconds = typed(f"make_timestamp(CAST({written.sql} AS BIGINT) * 1000000)", dtype)
    return bind_once(raw.sql, f"if(v LIKE 's%', {seconds.sql}, {moment.sql})")


def to_json(value: Value, options: Options) -> Value:
    if not value.dtype.is_nested():
        raise SqlError("It takes a struct, an array or a map.")
    return typed(_json(value, options), STRING)


def _json(value: Value, options: Options) -> str:
    """SQL for a value's JSON, which is null where the value is."""
    dtype, this = value.dtype, Value("v", value.dtype)

    def listed(texts: str, ends: str) -> str:
        inside = f"coalesce(list_aggregate({texts}, 'string_agg', ','), '')"
        whole = f"CASE WHEN v IS NOT NULL THEN '{ends[0]}' || {inside} || '{ends[1]}' END"
        return bind_once(value.sql, whole)

    def or_null(inner: Value) -> str:
        return f"coalesce({_json(inner, options)}, 'null')"

    if isinstance(dtype, pl.Struct):
        omits = options.get("ignorenullfields", "true").lower() == "true"
        fields = (
            f"{_string(text(name))} || ':' || "
            + (_json(field_of(this, name), options) if omits else or_null(field_of(this, name)))
            for name in dtype.to_schema()
        )
        return listed(f"[{', '.join(fields)}]", "{}")
    if isinstance(dtype, pl.List):
        return listed(f"list_transform(v, lambda e: {or_null(Value('e', dtype.inner))})", "[]")
    if isinstance(dtype, pl.Map):
        if not (dtype.key in (STRING, types.BOOLEAN) or dtype.key.is_integer()):
            raise unsupported(f"A map with {types.spark_name(dtype.key)} keys")
        key, item = Value('e."key"', dtype.key), Value('e."value"', dtype.value)
        entry = f"{_string(key)} || ':' || {or_null(item)}"
        return listed(f"list_transform(map_entries(v), lambda e: {entry})", "{}")
    return _leaf_json(value, options)


def _leaf_json(value: Value, options: Options) -> str:
    dtype = value.dtype
    if dtype in _FORMATS:
        pattern = text(options.get(*_FORMATS[dtype]))
        return _string(Value(formatted(cast(value, types.TIMESTAMP_NTZ).sql, pattern), STRING))
    if dtype == types.BINARY:
        return _string(Value(f"to_base64({value.sql})", STRING))
    if dtype == STRING:
        return _string(value)
    plain = cast(value, STRING).sql
    if dtype.is_float():
        return f"""regexp_replace({plain}, '^(NaN|-?Infinity)$', '"\\1"')"""
    if dtype.is_decimal() and dtype.scale > 6:
        # Java writes a decimal below a millionth with an exponent.
        digits = "coalesce(nullif(ltrim(v, '-0.'), ''), '0')"
        small = (
            f"if(v LIKE '-%', '-', '') || regexp_replace({digits}, '^(.)(.)', '\\1.\\2') "
            f"|| 'E' || (length({digits}) - {dtype.scale + 1})"
        )
        return bind_once(plain, f"if(ltrim(v, '-') LIKE '0.000000%', {small}, v)")
    return plain


def _string(value: Value) -> str:
    return f"CAST(to_json({cast(value, STRING).sql}) AS VARCHAR)"


def path_value(value: Value, steps: Sequence[Step]) -> Value:
    """Databricks' `column:path`."""
    if value.dtype not in (STRING, types.NULL):
        raise SqlError(
            f"A colon reads JSON text, and this is {types.spark_name(value.dtype)}. "
            "A struct's field follows a dot."
        )
    return typed(rowwise_sql(json_paths.colon_path, [steps], value.sql), STRING)


def _get_json_object(value: Value, path: Value) -> Value:
    document, steps = implicitly(value, STRING).sql, json_paths.steps_of(str(path.literal))
    if not steps or not all(isinstance(it, int) or (str(it).isidentifier() and it) for it in steps):
        return _of_texts(json_paths.get_json_object, STRING, value, path)
    # DuckDB is much faster, and agrees on text, whole numbers and booleans.
    ours = text_sql("$" + "".join(f"[{it}]" if isinstance(it, int) else f".{it}" for it in steps))
    quick = (
        f"CASE WHEN json_valid(v) AND NOT regexp_matches(v, {_LAX}) THEN CASE WHEN "
        f"json_type(v, {ours}) IN ('VARCHAR', 'UBIGINT', 'BOOLEAN') "
        f"THEN json_extract_string(v, {ours}) END END"
    )
    exact = rowwise_sql(json_paths.json_path, [steps], "v")
    return typed(bind_once(document, f"coalesce({quick}, {exact})"), STRING)


def json_field(value: Value, name: Value) -> Value:
    return _of_texts(json_paths.json_field, STRING, value, name)


def _of_texts(maker: Maker, gives: Type, *values: Value) -> Value:
    found = rowwise_sql(maker, (), *(implicitly(each, STRING).sql for each in values))
    return typed(f"CAST({found} AS JSON)" if gives.is_nested() else found, gives)


def _schema_of_json(example: Value) -> Value:
    if (schema := json_schemas.schema_of(literal_of(example, str, "the JSON"))) is None:
        raise SqlError("The text is not JSON.")
    return text(schema)


JSON_FUNCTIONS: dict[str, Function] = {
    "get_json_object": _get_json_object,
    "schema_of_json": _schema_of_json,
    "json_array_length": lambda value: _of_texts(json_paths.json_array_length, INT, value),
    "json_object_keys": lambda it: _of_texts(json_paths.json_object_keys, pl.List(STRING), it),
}
