"""CAST as in Spark's ANSI mode. DuckDB rounds where Spark truncates, and parses more leniently."""

import re

import polars as pl

from lakehouse_assets.expressions.errors import SqlError
from lakehouse_assets.expressions.typing import types
from lakehouse_assets.expressions.typing.types import Type, engine_name, quoted, spark_name
from lakehouse_assets.expressions.typing.values import Value, bind_once, error_sql, text_sql, typed

UNREADABLE = "\ue000"
"""A prefix for text that Spark would not parse, so that DuckDB's cast fails too."""

DAY = r"\d{4}-\d\d?-\d\d?"
ZONE = r"( ?(Z|UTC)|[+-]\d\d(:?\d\d)?)?"
_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?"
_MOMENT = rf"\d{{4}}(-\d\d?)?|{DAY}([ T]([01]?\d|2[0-3]):\d\d?(:\d\d?(\.\d+)?{ZONE})?)?"
# Spark's other ways to write a time, and the engine's: an hour alone, " GMT", " +2".
_RESPELLED = [
    (rf"^({DAY}[ T]\d\d?)$", r"\1:00"),
    (r"(\d) ?(GMT|UT)$", r"\1Z"),
    (r"(:[\d.]+) ?(?:GMT|UTC|UT)?([+-])(\d(:\d\d)?)$", r"\1\20\3"),
    (r"(:[\d.]+) ?(?:GMT|UTC|UT)?([+-])", r"\1\2"),
]
_ENDING_ZONE = text_sql(rf"(:\d+:[\d.]+){ZONE}$")
_NAMED_ZONE = text_sql(rf"{DAY}[ T]\d\d?:\d\d?:[\d.]+ ?([A-Z]\w+/[\w/+-]+|[A-Z]{{2}}T)")
_SPACE = text_sql(" \t\n\r\f\v")

# Java's way to write a float: plain from 0.001 up to ten million, else as in 1.0E10.
_JAVA_FLOAT = """CASE WHEN v IS NULL THEN NULL WHEN isnan(v) THEN 'NaN'
WHEN isinf(v) THEN if(v > 0, 'Infinity', '-Infinity')
WHEN v = 0 OR (abs(v) >= 0.001 AND abs(v) < 1e7) THEN CAST(v AS VARCHAR)
ELSE if(v < 0, '-', '') || left({digits}, 1) || '.'
|| coalesce(nullif(rtrim(substr({digits}, 2), '0'), ''), '0') || 'E' || CAST(
coalesce(TRY_CAST(split_part({text}, 'e', 2) AS INTEGER), 0) + length({digits}) - 1
- length(split_part(split_part({text}, 'e', 1), '.', 2)) AS VARCHAR) END""".format(
    text="CAST(abs(v) AS VARCHAR)",
    digits="ltrim(replace(split_part(CAST(abs(v) AS VARCHAR), 'e', 1), '.', ''), '0')",
)


def cast(value: Value, target: Type, *, safe: bool = False) -> Value:
    """Cast a value. With `safe`, as in TRY_CAST, one that cannot be converted becomes null."""
    source = value.dtype
    if source == target:
        return value
    if source.is_nested() and source.base_type() == target.base_type():
        if safe:
            raise SqlError("TRY_CAST of an array, a map or a struct is not supported. Use CAST.")
        return Value(_nested(value, target), target)
    prepared = _castable_sql(value, target)
    if prepared is None:
        raise SqlError(f"{spark_name(source)} cannot be cast to {spark_name(target)}.")
    if source == types.STRING and target == types.TIMESTAMP_NTZ:
        prepared = f"regexp_replace({prepared}, {_ENDING_ZONE}, '\\1')"
    sql = f"{'TRY_CAST' if safe else 'CAST'}({prepared} AS {engine_name(target)})"
    return Value(sql, target, op="try_cast" if safe else "cast", args=(value,))


def is_lossless(source: Type, target: Type) -> bool:
    """Whether every engine's cast gives the same for every value, and never fails."""
    if source in (target, types.NULL) or (source, target) == (types.FLOAT, types.DOUBLE):
        return True
    if source == types.BOOLEAN:
        return bool(target.is_integer())
    if source.is_integer() and target == types.DOUBLE:
        return bool(source != types.HUGEINT)
    if source.is_integer() and target.is_integer():
        return bool(types.common_type([source, target]) == target)
    if (source.is_integer() or source.is_decimal()) and target.is_decimal():
        own = types.as_decimal(source)
        has_room = own.precision - own.scale <= target.precision - target.scale
        return bool(has_room and own.scale <= target.scale)
    return False


def implicitly(value: Value, target: Type) -> Value:
    """Cast a function's argument, if Spark would do so implicitly."""
    source = value.dtype
    # Spark's text functions count bytes of a binary value, and ours would count characters.
    allowed = (
        source in (target, types.NULL, types.STRING)
        or (target == types.STRING and not source.is_nested() and source != types.BINARY)
        or (source.is_numeric() and target.is_numeric())
        or (types.is_moment(source) and types.is_moment(target))
    )
    if not allowed:
        raise SqlError(f"Expected {spark_name(target)}, but this is {spark_name(source)}.")
    return cast(value, target)


def unified(values: list[Value], *, reading_text: bool = True) -> list[Value]:
    common = types.common_type((value.dtype for value in values), reading_text=reading_text)
    return [cast(value, common) for value in values]


def struct_of(fields: dict[str, str], original: str | None = None) -> str:
    """SQL for a struct of these fields, which is null where `original` is."""
    packed = f"struct_pack({', '.join(f'{quoted(name)} := {sql}' for name, sql in fields.items())})"
    return f"CASE WHEN {original} IS NOT NULL THEN {packed} END" if original else packed


def struct_value(fields: dict[str, Value], original: str | None = None) -> Value:
    dtype = pl.Struct({name: value.dtype for name, value in fields.items()})
    return typed(struct_of({name: value.sql for name, value in fields.items()}, original), dtype)


def field_of(value: Value, name: str) -> Value:
    fields = value.dtype.to_schema()
    if sum(each.lower() == name.lower() for each in fields) > 1:
        # DuckDB would take the first, even by its place if that is pushed into the scan.
        by_place = f"struct_extract_at(v, {[*fields].index(name) + 1})"
        return Value(bind_once(value.sql, by_place), fields[name])
    return Value(f"({value.sql}).{quoted(name)}", fields[name])


def map_lists(value: Value) -> tuple[Value, Value]:
    """A map's keys and its values, as two arrays."""
    if not isinstance(value.dtype, pl.Map):
        raise SqlError(f"Expected a map, but this is {spark_name(value.dtype)}.")
    keys = Value(f"map_keys({value.sql})", pl.List(value.dtype.key))
    return keys, Value(f"map_values({value.sql})", pl.List(value.dtype.value))


def _castable_sql(value: Value, target: Type) -> str | None:
    """SQL on which DuckDB's cast agrees with Spark's. None if Spark has no such cast."""
    source, sql = value.dtype, value.sql
    if source == types.NULL or (source, target) == (types.DAYS, types.SECONDS):
        return sql
    if source == types.DAYS and target.is_integer():
        return f"{sql} // 86400000000"
    if source.is_nested() and target == types.STRING:
        return bind_once(
            sql, f"CASE WHEN v IS NOT NULL THEN {_nested_text(Value('v', source))} END"
        )
    if any(each.is_nested() or each == pl.Duration for each in (source, target)):
        return None
    if source == types.STRING:
        return _from_text(value, target)
    if target == types.STRING:
        return _to_text(value)
    if source.is_numeric() or source == types.BOOLEAN:
        if target.is_integer() and (source.is_float() or source.is_decimal()):
            return f"trunc({sql})"
        if target.is_decimal() and source.is_float():
            return f"CAST(CAST({sql} AS DOUBLE) AS VARCHAR)"  # Spark rounds the shortest digits.
        if target == types.TIMESTAMP and source != types.BOOLEAN:
            return f"make_timestamp(CAST(trunc(CAST({sql} AS decimal(30,9)) * 1000000) AS BIGINT))"
        return sql if target.is_numeric() or target == types.BOOLEAN else None
    if source == types.TIMESTAMP and target.is_numeric():
        seconds = f"(CAST(epoch_us({sql}) AS decimal(19,0)) * 0.000001)"
        return f"floor({seconds})" if target.is_integer() else seconds
    return sql if types.is_moment(source) and types.is_moment(target) else None


def _from_text(value: Value, target: Type) -> str:
    if target == types.BINARY:
        return f"encode({value.sql})"
    if target == types.BOOLEAN:
        pattern = "(?i)t|true|y|yes|1|f|false|n|no|0"
    elif target.is_integer():
        pattern = r"[+-]?\d+"
    elif target.is_numeric():
        pattern = f"(?i){_NUMBER}|nan|[+-]?inf(inity)?" if target.is_float() else _NUMBER
    else:
        pattern = rf"\d{{4}}(-\d\d?)?|{DAY}([ T].*)?" if target == types.DATE else _MOMENT
    written, is_moment = value.literal, types.is_moment(target)
    if isinstance(written, str) and re.fullmatch(DAY if is_moment else pattern, written, re.ASCII):
        return value.sql
    whole = "v"
    if is_moment:
        day = "regexp_replace(v, '[ T].*', '')" if target == types.DATE else "v"
        whole = f"if(length(v) < 8, v || if(length(v) = 4, '-1-1', '-1'), {day})"
    checked = f"if(regexp_full_match(v, {text_sql(pattern)}), {whole}, '{UNREADABLE}' || v)"
    if isinstance(target, pl.Datetime):
        # Spark reads these, so TRY_CAST must not make them null.
        refusal = error_sql("A zone's name is not read in a timestamp. Use to_utc_timestamp()")
        checked = f"if(regexp_full_match(v, {_NAMED_ZONE}), {refusal}, {checked})"
    bare = f"trim({value.sql}, {_SPACE})"
    for theirs, ours in _RESPELLED if isinstance(target, pl.Datetime) else ():
        bare = f"regexp_replace({bare}, {text_sql(theirs)}, {text_sql(ours)})"
    if target.is_float():
        bare = rf"regexp_replace({bare}, '([\d.])[dDfF]$', '\1')"
    return bind_once(bare, checked)


def _to_text(value: Value) -> str:
    source, sql = value.dtype, value.sql
    if source.is_float():
        return bind_once(sql, _JAVA_FLOAT)
    if source.is_decimal() and source.precision == source.scale:
        return f"regexp_replace(CAST({sql} AS VARCHAR), '^(-?)\\.', '\\10.')"
    if source == types.BINARY:
        return f"decode({sql})"
    return f"CAST({sql} AS TIMESTAMP)" if source == types.TIMESTAMP else sql


def _nested_text(value: Value) -> str:
    """As in `[1, null]`, `{a -> 1}` for a map, and `{1, a}` for a struct."""

    def shown(part: Value) -> str:
        return f"coalesce({cast(part, types.STRING).sql}, 'null')"

    dtype = value.dtype
    if isinstance(dtype, pl.Struct):
        parts = f"[{', '.join(shown(field_of(value, name)) for name in dtype.to_schema())}]"
    elif isinstance(dtype, pl.Map):
        key, item = shown(Value('e."key"', dtype.key)), shown(Value('e."value"', dtype.value))
        parts = f"list_transform(map_entries({value.sql}), lambda e: {key} || ' -> ' || {item})"
    else:
        parts = f"list_transform({value.sql}, lambda e: {shown(Value('e', dtype.inner))})"
    start, end = "[]" if isinstance(dtype, pl.List) else "{}"
    return f"'{start}' || coalesce(list_aggregate({parts}, 'string_agg', ', '), '') || '{end}'"


def _nested(value: Value, target: Type) -> str:
    source, sql = value.dtype, value.sql
    if isinstance(source, pl.List):
        element = cast(Value("e", source.inner), target.inner)
        sql = f"list_transform({sql}, lambda e: {element.sql})"
    elif isinstance(source, pl.Map):
        keys, items = map(cast, map_lists(value), (pl.List(target.key), pl.List(target.value)))
        sql = f"map({keys.sql}, {items.sql})"
    elif len(source.fields) == len(target.fields):
        pairs = zip(source.fields, target.fields, strict=True)
        fields = {new.name: cast(field_of(value, old.name), new.dtype).sql for old, new in pairs}
        sql = struct_of(fields, sql)
    else:
        raise SqlError(f"{spark_name(source)} cannot be cast to {spark_name(target)}.")
    return f"CAST({sql} AS {engine_name(target)})"
