"""The functions and decorators that declare tables."""

import inspect
import os
import traceback
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from types import MappingProxyType
from typing import Any, TypedDict, Unpack, cast, get_args

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.dataset import (
    ChangeFeed,
    Dataset,
    Engine,
    Layer,
    Sink,
    Strategy,
    Stream,
    check_strategy,
)
from lakehouse_assets.model.expectations import (
    Action,
    Expectation,
    Keys,
    TableRule,
    checked_rules,
    rule_name,
)
from lakehouse_assets.model.names import column_names, qualified_name
from lakehouse_assets.model.properties import (
    APPEND_ONLY,
    DELETION_VECTORS,
    ICEBERG,
    check_dataset_properties,
    parse_duration,
)
from lakehouse_assets.model.sources.source import Source
from lakehouse_assets.model.writes import Write


class AssetOptions(TypedDict, total=False):
    owners: Sequence[str]
    tags: Mapping[str, str]
    freshness: Any
    """A `timedelta`, or a `dagster.FreshnessPolicy`."""
    # The rest mean what they mean on `@dagster.asset`.
    group_name: str | None
    deps: Iterable[Any]
    metadata: Mapping[str, Any]
    kinds: str | Collection[str] | None
    automation_condition: Any
    retry_policy: Any
    pool: str | None
    op_tags: Mapping[str, Any]


class SinkOptions(AssetOptions, total=False):
    name: str
    batch_size: int


class TableOptions(AssetOptions, total=False):
    partition_by: str | Sequence[str]
    cluster_by: str | Sequence[str]
    deletion_vectors: bool
    iceberg: bool
    properties: Mapping[str, str]
    descriptions: Mapping[str, str]
    """The columns' comments."""


class FunctionOptions(TableOptions, total=False):
    name: str
    write: Write | None
    expect: Expectation | TableRule[Dataset] | Sequence[Expectation | TableRule[Dataset]]
    keys: str | Sequence[str]
    strategy: Strategy
    version: str | int | None
    engine: Engine


def bronze(
    name: str,
    source: Source,
    *,
    keep: str | timedelta | None = None,
    **options: Unpack[TableOptions],
) -> Dataset:
    """Declare a table of raw data as received.

    With `keep`, as in "90 days", maintenance trims older rows that every consumer has taken.
    """
    name = qualified_name(name, "bronze")
    if "expect" in options:
        raise DeclarationError(
            f'{name}: there is no option "expect", since bronze keeps all that it receives. Put '
            "the rules on a silver table that reads it."
        )
    _check_option_names(name, options, TableOptions)
    if not isinstance(source, Source):
        raise DeclarationError(
            f"{name}: the source is {source!r}. Pass lh.Files or lh.Kafka, as in "
            'lh.Files("orders/*.csv").'
        )
    kept = parse_duration(keep) if isinstance(keep, str) else keep
    if keep is not None and not (isinstance(kept, timedelta) and kept >= timedelta()):
        raise DeclarationError(
            f'{name}: keep is {keep!r}. Give a length of time, such as "90 days", or a timedelta.'
        )
    shared = _shared(name, "bronze", options)
    if kept is not None and shared["properties"].get(APPEND_ONLY) == "true":
        raise DeclarationError(f"{name}: keep deletes rows, and {APPEND_ONLY} forbids that.")
    return Dataset(name=name, layer="bronze", source=source, keep=kept, **shared)


def external(name: str, uri: str | os.PathLike[str] | None = None) -> Dataset:
    """Declare a Delta table that someone else writes."""
    location = None if uri is None else os.fspath(uri)
    return Dataset(name=qualified_name(name), layer="external", uri=location)


def changes(dataset: Dataset) -> ChangeFeed:
    """A table's change feed, as the first input of a streaming table."""
    if not isinstance(dataset, Dataset):
        raise DeclarationError(
            f"lh.changes takes a dataset, not {dataset!r}. For a table that someone else writes, "
            "pass lh.external(name)."
        )
    return ChangeFeed(dataset)


def stream(dataset: Dataset | ChangeFeed) -> Stream:
    """A later input of a streaming table that is taken as new rows, like the first."""
    if not isinstance(dataset, Dataset | ChangeFeed):
        raise DeclarationError(
            f"lh.stream takes a dataset, not {dataset!r}. For a table that someone else writes, "
            "pass lh.external(name)."
        )
    return Stream(dataset)


def references(
    column: str,
    dataset: Dataset,
    other_column: str,
    *,
    action: Action = "fail",
    name: str | None = None,
) -> TableRule[Dataset]:
    """A rule: each value of `column`, but for null, is in `other_column` of `dataset`."""
    if not (
        isinstance(dataset, Dataset) and all(isinstance(it, str) for it in (column, other_column))
    ):
        raise DeclarationError(
            "lh.references takes a column, a dataset and its column, as in lh.references("
            f'"customer_id", customers, "id"), but got {[column, dataset, other_column]}. For the '
            'table itself, or one that someone else writes, pass lh.external("schema.table").'
        )
    name = name or rule_name(column, "references", dataset.name.rpartition(".")[2])
    meaning = f"each {column} is in {other_column} of {dataset.name}"
    return TableRule(name, "references", Keys((column,)), action, meaning, dataset, other_column)


def silver(
    *inputs: Dataset | ChangeFeed | Stream, **options: Unpack[FunctionOptions]
) -> Callable[[Callable[..., Any]], Dataset]:
    """Declare a silver table, computed by the decorated function from `inputs`."""
    return _decorator("silver", inputs, options)


def gold(
    *inputs: Dataset | ChangeFeed | Stream, **options: Unpack[FunctionOptions]
) -> Callable[[Callable[..., Any]], Dataset]:
    """Declare a gold table, computed by the decorated function from `inputs`."""
    return _decorator("gold", inputs, options)


def sink(
    dataset: Dataset, **options: Unpack[SinkOptions]
) -> Callable[[Callable[..., Any]], Dataset]:
    """Declare a sink: the decorated `function(changes, batch_id)` gets the dataset's changes."""
    if not isinstance(dataset, Dataset):
        raise DeclarationError(
            f"@lh.sink takes one dataset, as in @lh.sink(orders), but got a "
            f"{type(dataset).__name__}. For a table that someone else writes, pass "
            "lh.external(name)."
        )

    def declare(function: Callable[..., Any]) -> Dataset:
        name = qualified_name(options.get("name") or getattr(function, "__name__", ""), "sink")
        _check_option_names(name, options, SinkOptions)
        size = options.get("batch_size", 100_000)
        if not isinstance(size, int) or size < 1:
            raise DeclarationError(f"{name}: batch_size is {size!r}. Give a number of rows.")
        try:
            inspect.signature(function).bind(None, None)
        except TypeError:
            raise DeclarationError(
                f"{name}: give its function the two arguments (changes, batch_id)."
            ) from None
        if inspect.iscoroutinefunction(function):
            raise DeclarationError(
                f"{name}: its function is async. Give a plain one that calls asyncio.run(...)."
            )
        shared = _shared(name, "sink", cast("TableOptions", options))
        own = Sink(function, size)
        return Dataset(name=name, layer="sink", inputs=(dataset,), sink=own, **shared)

    return declare


def _decorator(
    layer: Layer, marked: tuple[Dataset | ChangeFeed | Stream, ...], options: FunctionOptions
) -> Callable[[Callable[..., Any]], Dataset]:
    given = [item.feed if isinstance(item, Stream) else item for item in marked]
    inputs = tuple(item.dataset if isinstance(item, ChangeFeed) else item for item in given)
    if not inputs or not all(isinstance(item, Dataset) for item in inputs):
        raise DeclarationError(
            f"@lh.{layer} takes one or more datasets, as in @lh.{layer}(orders), but got "
            f"{list(inputs)}. For a table that someone else writes, pass lh.external(name)."
        )

    def declare(function: Callable[..., Any]) -> Dataset:
        name = qualified_name(options.get("name") or getattr(function, "__name__", ""), layer)
        _check_option_names(name, options, FunctionOptions)
        _check_arguments(name, function, inputs)
        write, version = options.get("write"), options.get("version")
        keys = column_names(options.get("keys"), f"{name}: keys")
        strategy = options.get("strategy") or "auto"
        check_strategy(strategy)
        engine = options.get("engine") or "polars"
        if engine not in get_args(Engine):
            raise DeclarationError(f'{name}: engine is {engine!r}. Use "polars" or "spark".')
        if write is not None and not isinstance(write, Write):
            raise DeclarationError(
                f"{name}: write takes lh.Append(), lh.Upsert(...) or lh.Scd2(...)."
            )
        if write is not None and keys:
            raise DeclarationError(
                f"{name}: keys is for views. For one row a key, use write=lh.Upsert(keys)."
            )
        feeds = [number for number, item in enumerate(given) if isinstance(item, ChangeFeed)]
        streams = [number for number, item in enumerate(marked) if isinstance(item, Stream)]
        _check_streams(name, inputs, streams, write)
        if feeds and (write is None or not {*feeds} <= {0, *streams}):
            raise DeclarationError(
                f"{name}: lh.changes can only be the first input of a table with write=, such as "
                "write=lh.Append(). Views and lookups take the dataset itself, and a later feed "
                "lh.stream(lh.changes(dataset))."
            )
        source = inputs[0].source
        has_files = inputs[0].kind == "external" or (source and source.has_delivery_log)
        if write and write.snapshot and (feeds or not has_files):
            raise DeclarationError(
                f"{name}: with snapshot= a file or a folder is the full set, so its first input "
                "must be a bronze table of lh.Files, or of lh.Database with no cursor."
            )
        return Dataset(
            name=name,
            layer=layer,
            inputs=inputs,
            function=function,
            reads_feed=0 in feeds,
            streams=MappingProxyType({at: at in feeds for at in streams if at}),
            write=write,
            **checked_rules(name, options.get("expect"), is_view=write is None),
            keys=keys,
            strategy=strategy,
            engine=engine,
            version=None if version is None else str(version),
            **_shared(name, layer, options),
        )

    return declare


def _check_streams(
    name: str, inputs: Sequence[Dataset], streams: Sequence[int], write: Write | None
) -> None:
    if streams and write is None:
        raise DeclarationError(
            f"{name}: lh.stream is for a table with write=, such as write=lh.Append(). A view "
            "follows all of its inputs already, so pass the dataset itself."
        )
    feeds = [inputs[at].name for at in {0, *streams}]
    if len(feeds) > 1 and write and write.snapshot:
        raise DeclarationError(
            f"{name}: with snapshot= a file or a folder is the full set, so each feed would delete "
            "the rows of the others. Give each feed its own table, and pl.concat those in a view."
        )
    if twice := next((it for it in feeds if feeds.count(it) > 1), None):
        raise DeclarationError(
            f"{name}: it takes {twice} as a feed twice. Pass it once, and use that argument as "
            "often as you need."
        )


def _shared(name: str, layer: Layer, options: TableOptions) -> dict[str, Any]:
    for option in ("properties", "tags", "descriptions", "metadata", "op_tags"):
        if not isinstance(options.get(option) or {}, Mapping):
            raise DeclarationError(f"{name}: {option} takes a dict of names and values.")
    properties = check_dataset_properties(name, options.get("properties") or {})
    iceberg = _switch(options.get("iceberg"), properties.get(ICEBERG), default=False)
    vectors = _switch(
        options.get("deletion_vectors"),
        properties.get(DELETION_VECTORS),
        default=layer == "silver" and not iceberg,
    )
    if iceberg and vectors:
        raise DeclarationError(
            f"{name}: iceberg excludes deletion vectors, since Iceberg readers would see the "
            "deleted rows. Keep one of them."
        )
    owners = options.get("owners") or ()
    partition_by = column_names(options.get("partition_by"), f"{name}: partition_by")
    cluster_by = column_names(options.get("cluster_by"), f"{name}: cluster_by")
    if partition_by and cluster_by:
        raise DeclarationError(f"{name}: cluster_by excludes partition_by. Keep one of them.")
    caller = next(
        it
        for it, _ in traceback.walk_stack(inspect.currentframe())
        if it.f_code.co_filename != __file__
    )
    return {
        "declared_at": (caller.f_code.co_filename, caller.f_lineno),
        "freshness": options.get("freshness"),
        "partition_by": partition_by,
        "cluster_by": cluster_by,
        "deletion_vectors": vectors,
        "iceberg": iceberg,
        "properties": MappingProxyType(properties),
        "owners": (owners,) if isinstance(owners, str) else tuple(owners),
        "tags": MappingProxyType(dict(options.get("tags") or {})),
        "descriptions": _descriptions(name, options.get("descriptions") or {}),
        **_asset_options(name, options),
    }


def _descriptions(name: str, given: Mapping[str, str]) -> Mapping[str, str]:
    for column, text in given.items():
        if not (isinstance(column, str) and isinstance(text, str)):
            raise DeclarationError(
                f"{name}: descriptions has {column!r}: {text!r}. Give a column's name and its "
                'description as text, as in {"amount": "In cents."}.'
            )
    if len({column.lower() for column in given}) < len(given):
        raise DeclarationError(
            f"{name}: descriptions names a column twice, since Delta ignores case: {list(given)}."
        )
    return MappingProxyType(dict(given))


def _asset_options(name: str, options: TableOptions) -> dict[str, Any]:
    """The options that only Dagster reads. It checks their values when it loads them."""
    deps, kinds = options.get("deps") or (), options.get("kinds")
    if isinstance(deps, str) or not isinstance(deps, Iterable) or hasattr(deps, "_fields"):
        raise DeclarationError(f"{name}: deps takes a list, as in deps=[an_asset].")
    if kinds is not None and not isinstance(kinds, Iterable):
        raise DeclarationError(f'{name}: kinds takes a set of names, as in kinds={{"s3"}}.')
    if kinds is not None:
        kinds = frozenset([kinds] if isinstance(kinds, str) else kinds)
    plain = ("group_name", "automation_condition", "retry_policy", "pool")
    return {
        "deps": tuple(deps),
        "kinds": kinds,
        "metadata": MappingProxyType(dict(options.get("metadata") or {})),
        "op_tags": MappingProxyType(dict(options.get("op_tags") or {})),
        **{option: options.get(option) for option in plain},
    }


def _switch(option: bool | None, stated: str | None, *, default: bool) -> bool:
    """An option overrides the table property that it stands for."""
    if option is not None:
        return bool(option)
    return default if stated is None else stated == "true"


def _check_option_names(name: str, options: Mapping[str, object], known: type) -> None:
    for option in options:
        if option not in known.__annotations__:
            raise DeclarationError(
                f'{name}: there is no option "{option}". '
                f"The options are {', '.join(sorted(known.__annotations__))}."
            )


def _check_arguments(name: str, function: Callable[..., Any], inputs: Sequence[Dataset]) -> None:
    signature = inspect.signature(function)
    try:
        signature.bind(*inputs)
    except TypeError:
        raise DeclarationError(
            f"{name}: the function takes the arguments ({', '.join(signature.parameters)}), but "
            f"has {len(inputs)} input(s): {', '.join(item.name for item in inputs)}. "
            "Give it one positional argument for each input."
        ) from None
