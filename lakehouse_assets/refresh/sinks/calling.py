"""Calling a sink's function, so that its errors show none of the secrets that it can reach."""

import inspect
import os
import re
import traceback
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, ModuleType

import polars as pl

from lakehouse_assets.errors import DataError, DeclarationError, LakehouseError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.quoting import foreign
from lakehouse_assets.model.sources.database_url import DatabaseUrl
from lakehouse_assets.storage.redaction import mask_log, mask_secret, masked

_NAMED = re.compile(
    r"pass|pwd|secret|token|credential|auth|(api|access|private).?key", re.IGNORECASE
)
_STATED = re.compile(r"((?:password|passwd|pwd|secret|token|api.?key)=)[^\s&;'\"]+", re.IGNORECASE)
_IN_URL = re.compile(r"://[^\s/:@]*:(\S+)@")
_MOST_VALUES, _MOST_MEMBERS = 5000, 200


def call_sink(dataset: Dataset, changes: pl.DataFrame, batch_id: int) -> None:
    assert dataset.sink is not None
    function = dataset.sink.function
    try:
        result = function(changes, batch_id)
    except (Exception, pl.exceptions.PanicException) as error:
        file = getattr(getattr(function, "__code__", None), "co_filename", None)
        frames = [it for it in traceback.extract_tb(error.__traceback__) if it.filename == file]
        place = f" at {file}:{frames[-1].lineno}" if frames else ""
        cause = f"{type(error).__name__}: {foreign(_masked(str(error), function))}"
    else:
        if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise DeclarationError(
                f"{dataset.name}: its function returned a {type(result).__name__}, which has not "
                "run, so the batch does not count as sent. Do the work before it returns, as "
                "with asyncio.run(...)."
            )
        return
    # Out here, so that it does not even have the original as its context.
    raise DataError(
        f"{dataset.name}: its function failed{place} on batch {batch_id}, which will come again "
        f"with the same rows and id. {cause}"
    )


def _masked(text: str, function: object) -> str:
    values = [*os.environ.items(), *islice(_reached(function), _MOST_VALUES)]
    secrets = {
        it for name, value in values if isinstance(value, str) for it in _secrets(name, value)
    }
    for secret in sorted(secrets - {""}, key=len, reverse=True):
        text = mask_secret(text, secret)
    return _STATED.sub(r"\1***", mask_log(masked(text)))


def _secrets(name: str, value: str) -> Iterator[str]:
    if _NAMED.search(name) and name not in ("PWD", "OLDPWD"):
        yield from (value, *value.split()[-1:])  # As in "Bearer ...".
    if "://" in value or "=" in value:
        yield from _IN_URL.findall(value)
        with suppress(LakehouseError):
            yield from DatabaseUrl(str(value)).secrets


def _reached(function: object) -> Iterator[tuple[str, object]]:
    """The values that the function closes over or names, nearest first, each with its name."""
    found, seen = [("", function)], set()
    for name, value in found:
        yield name, value
        if not isinstance(value, str | ModuleType | type) and id(value) not in seen:
            seen.add(id(value))
            with suppress(Exception):  # It is the user's, and may refuse to be looked at.
                found += islice(_members(name, value), _MOST_MEMBERS)


def _members(name: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, Mapping):
        yield from ((str(key), it) for key, it in value.items())
    elif isinstance(value, list | tuple):
        yield from ((name, it) for it in value)
    elif isinstance(value, partial):
        yield from [("", value.func), ("", value.args), ("", value.keywords)]
    elif inspect.ismethod(value):
        yield from [("", value.__self__), ("", value.__func__)]
    elif isinstance(value, CodeType):
        yield "", value.co_consts
    elif inspect.isfunction(value):
        named = inspect.getclosurevars(value)
        yield from [*named.nonlocals.items(), *named.globals.items(), ("", value.__code__)]
        yield from ((k, it.default) for k, it in inspect.signature(value).parameters.items())
    else:
        yield from getattr(value, "__dict__", {}).items()
