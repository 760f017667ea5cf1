"""Checking the options that files and topics have alike."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.sources.schema import CONVENTIONS, checked_schema, with_twins


class SourceOptions:
    """The base of a frozen dataclass that has `format`, `schema` and the conventions."""

    format: Any
    schema: Mapping[str, Any] | None
    _twins: tuple[str, ...] = ()

    def _check_shared(
        self,
        formats: Sequence[str | None],
        formats_of_option: Mapping[str, Sequence[str]],
        flag: str,
        taken: tuple[str, ...] = (),
    ) -> None:
        conventions = {option: (None, *choices) for option, choices in CONVENTIONS.items()}
        for option, choices in {"format": formats, **conventions}.items():
            if getattr(self, option) not in choices:
                raise self._wrong(option, "one of " + ", ".join(f'"{it}"' for it in choices if it))
        for option, fitting in formats_of_option.items():
            if getattr(self, option) is not None and self.format not in (None, *fitting):
                raise DeclarationError(f"{option} does not apply to {self.format}. Leave it out.")
        if not isinstance(getattr(self, flag), bool):
            raise self._wrong(flag, "True or False")
        if self.schema is not None:
            schema, twins = with_twins(self.schema)
            object.__setattr__(self, "schema", MappingProxyType(checked_schema(schema, taken)))
            if twins:
                object.__setattr__(self, "_twins", twins)

    @contextmanager
    def _named(self, name: str) -> Iterator[None]:
        try:
            yield
        except DeclarationError as error:
            raise DeclarationError(f'lh.{type(self).__name__}("{name}"): {error}') from None

    def _wrong(self, option: str, wanted: str) -> DeclarationError:
        return DeclarationError(f"{option} is {getattr(self, option)!r}. Give {wanted}.")


def declared_twins(source: SourceOptions) -> tuple[str, ...]:
    """Give the columns of the names that `schema` repeats in another case."""
    return source._twins
