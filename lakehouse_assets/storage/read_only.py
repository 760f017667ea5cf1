"""A store that refuses every write: how a branch sees what lies outside it."""

from collections.abc import Sequence
from typing import Any, NoReturn

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.storage.store_protocol import Store


class ReadOnlyStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    def __reduce__(self) -> tuple[Any, ...]:
        return ReadOnlyStore, (self._store,)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def _refuse(self, *_: object) -> NoReturn:
        raise DeclarationError(
            f"{self._store.uri} lies outside the branch, and a branch changes nothing outside "
            "itself. Name a table of the branch, or do this on the original."
        )

    write = stage = create = replace = replace_if = delete = prune = _refuse

    def delete_all(self, paths: Sequence[str]) -> None:
        if paths:
            self._refuse()
