"""Errors of the readers: a missing library, a corrupt file, and the place of a fault."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EINVAL

from lakehouse_assets.errors import BadFileError, LakehouseError
from lakehouse_assets.model.quoting import foreign


def require(module: str, extra: str) -> None:
    try:
        importlib.import_module(module)
    except ImportError:
        raise LakehouseError(
            f"Reading {extra} files needs an extra: pip install 'lakehouse-assets[{extra}]'"
        ) from None


def corrupt(kind: str, cause: object, place: str = "") -> BadFileError:
    return BadFileError(
        f"{place and place + ': '}the {kind} data is cut short or corrupt ({foreign(cause)}). "
        "Deliver the file again."
    )


@contextmanager
def parsing(kind: str, place: str = "") -> Iterator[None]:
    """Report a library's exception as a corrupt file. On damaged input they raise every type."""
    try:
        yield
    except (LakehouseError, MemoryError):
        raise
    except Exception as error:
        # A disk that fails is not the file's fault, but a seek to before its start is.
        if isinstance(error, OSError) and error.errno not in (None, EINVAL):
            raise
        raise corrupt(kind, str(error) or type(error).__name__, place) from error


@contextmanager
def located(prefix: str) -> Iterator[None]:
    """Prefix the message of a `BadFileError`, as with the name of its file."""
    try:
        yield
    except BadFileError as error:
        raise BadFileError(f"{prefix}{error}") from error.__cause__
