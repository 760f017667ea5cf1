"""Opening a table by its database's URL, with the driver that the URL's scheme names."""

from contextlib import AbstractContextManager
from importlib import import_module

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.ingest.database.session import Session
from lakehouse_assets.model.sources.database_url import DatabaseUrl

_KINDS = {
    "postgresql": "postgres",
    "postgres": "postgres",
    "mysql": "mysql",
    "mariadb": "mysql",
    "sqlite": "sqlite",
}


def kind_of(address: str) -> str:
    """The name of the module, and of the extra. SQLAlchemy's `+driver` makes no difference."""
    scheme = address.partition("://")[0].partition("+")[0].lower()
    if scheme not in _KINDS:
        raise DeclarationError(
            f'a URL that starts with "{scheme}" cannot be polled. Give one that starts with '
            "postgresql://, mysql:// or sqlite:///, or read that database with lh.Extract."
        )
    return _KINDS[scheme]


def open_table(url: DatabaseUrl, table: str) -> AbstractContextManager[Session]:
    """The driver's errors come out of the block as ours, with no secret in them."""
    known = DatabaseUrl(url.reveal())
    kind = kind_of(known.address)
    try:
        module = import_module(f"lakehouse_assets.ingest.database.{kind}")
    except ImportError:
        raise DeclarationError(
            f"lh.Database needs a driver. Run: pip install 'lakehouse-assets[{kind}]'"
        ) from None
    opened: AbstractContextManager[Session] = module.opened(known, table)
    return opened
