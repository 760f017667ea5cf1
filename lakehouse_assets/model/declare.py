"""The functions and decorators that declare tables."""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypedDict, Unpack

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.dataset import Dataset, Layer, Strategy, check_strategy
from lakehouse_assets.model.names import column_names, qualified_name
from lakehouse_assets.model.properties import check_dataset_properties
from lakehouse_assets.model.sources import Files
from lakehouse_assets.model.writes import Write


class TableOptions(TypedDict, total=False):
    partition_by: str | Sequence[str]
    deletion_vectors: bool
    properties: Mapping[str, str]
    owners: Sequence[str]
    tags: Mapping[str, str]


class FunctionOptions(TableOptions, total=False):
    name: str
    write: Write | None
    keys: str | Sequence[str]
    strategy: Strategy
    version: str | int | None


def bronze(name: str, source: Files, **options: Unpack[TableOptions]) -> Dataset:
    """Declare a table of raw data as received."""
    name = qualified_name(name, "bronze")
    _check_option_names(name, options, TableOptions)
    if not isinstance(source, Files):
        raise DeclarationError(
            f'{name}: the source is {source!r}. Pass lh.Files, as in lh.Files("orders/*.csv").'
        )
    return Dataset(name=name, layer="bronze", source=source, **_shared(name, "bronze", options))


def external(name: str, uri: str | os.PathLike[str] | None = None) -> Dataset:
    """Declare a Delta table that someone else writes."""
    location = None if uri is None else os.fspath(uri)
    return Dataset(name=qualified_name(name), layer="external", uri=location)


def silver(
    *inputs: Dataset, **options: Unpack[FunctionOptions]
) -> Callable[[Callable[..., Any]], Dataset]:
    """Declare a silver table, computed by the decorated function from `inputs`."""
    return _decorator("silver", inputs, options)


def gold(
    *inputs: Dataset, **options: Unpack[FunctionOptions]
) -> Callable[[Callable[..., Any]], Dataset]:
    """Declare a gold table, computed by the decorated function from `inputs`."""
    return _decorator("gold", inputs, options)


def _decorator(
    layer: Layer, inputs: tuple[Dataset, ...], options: FunctionOptions
) -> Callable[[Callable[..., Any]], Dataset]:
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
        if write is not None and not isinstance(write, Write):
            raise DeclarationError(f"{name}: write takes lh.Append() or lh.Upsert(keys).")
        if write is not None and keys:
            raise DeclarationError(
                f"{name}: keys is for views. For one row a key, use write=lh.Upsert(keys)."
            )
        return Dataset(
            name=name,
            layer=layer,
            inputs=inputs,
            function=function,
            write=write,
            keys=keys,
            strategy=strategy,
            version=None if version is None else str(version),
            **_shared(name, layer, options),
        )

    return declare


def _shared(name: str, layer: Layer, options: TableOptions) -> dict[str, Any]:
    for option in ("properties", "tags"):
        if not isinstance(options.get(option) or {}, Mapping):
            raise DeclarationError(f"{name}: {option} takes a dict of names and values.")
    properties = check_dataset_properties(name, options.get("properties") or {})
    by_default = properties.get("delta.enableDeletionVectors", str(layer == "silver").lower())
    vectors = options.get("deletion_vectors")
    owners = options.get("owners") or ()
    return {
        "partition_by": column_names(options.get("partition_by"), f"{name}: partition_by"),
        "deletion_vectors": by_default == "true" if vectors is None else vectors,
        "properties": MappingProxyType(properties),
        "owners": (owners,) if isinstance(owners, str) else tuple(owners),
        "tags": MappingProxyType(dict(options.get("tags") or {})),
    }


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
