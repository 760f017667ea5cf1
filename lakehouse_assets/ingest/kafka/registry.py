"""Fetching Avro schemas from a schema registry, through confluent-kafka's client."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple
from urllib.parse import unquote

from lakehouse_assets.errors import DeclarationError, StorageError, UnreachableError
from lakehouse_assets.model.environment import from_environment
from lakehouse_assets.model.sources.database_url import DatabaseUrl
from lakehouse_assets.model.sources.kafka import OF_REGISTRY, KafkaOptions
from lakehouse_assets.storage.redaction import mask_settings, mask_url_secrets

_DEFAULT_SETTINGS = {"timeout": 10, "max.retries": 1, "retries.wait.ms": 200}
_SENSITIVE = re.compile("password|secret|token|user.info")
# The API's codes for a subject, a version and a schema that it lacks. A proxy's 404 has none.
_NOT_FOUND = (40401, 40402, 40403)


class Registered(NamedTuple):
    kind: str
    """AVRO, PROTOBUF or JSON."""
    text: str
    references: tuple[str, ...] = ()
    """The schemas of the types that it names, each after those that it needs itself."""

    def parsed(self) -> tuple[Any, list[Any]]:
        return json.loads(self.text), [*map(json.loads, self.references)]


class Registry:
    """Gives None only where the registry answers that it has no such thing. Otherwise it raises."""

    def __init__(self, client: Any, url: DatabaseUrl, settings: dict[str, Any]) -> None:
        self._client, self._url, self._settings = client, url, settings
        self.address = url.address

    def schema(self, name: int | str) -> Registered | None:
        """By its id or its GUID."""
        fetch = self._client.get_schema if type(name) is int else self._client.get_schema_by_guid
        return self._with_references(self._ask(lambda: fetch(name)))

    def latest(self, subject: str) -> Registered | None:
        found = self._ask(lambda: self._client.get_latest_version(subject))
        return self._with_references(found and found.schema)

    def _with_references(self, schema: Any) -> Registered | None:
        texts: dict[tuple[str, int], str] = {}
        met = set()

        def visit(subject: str, version: int) -> None:
            met.add((subject, version))
            found = self._ask(lambda: self._client.get_version(subject, version, deleted=True))
            if found is None:
                raise StorageError(
                    f"the schema registry at {self.address} lacks version {version} of "
                    f'"{subject}", to which another schema refers. Register it again.'
                )
            visit_all(found.schema)
            texts[subject, version] = found.schema.schema_str

        def visit_all(holder: Any) -> None:
            for it in holder.references or ():
                if (it.subject, it.version) not in met:
                    visit(it.subject, it.version)

        if schema is None:
            return None
        visit_all(schema)
        return Registered(schema.schema_type or "AVRO", schema.schema_str, tuple(texts.values()))

    def _ask(self, call: Callable[[], Any]) -> Any:
        try:
            found = call()
            if not getattr(found, "schema", found).schema_str:
                raise ValueError("its answer has no schema")
            return found
        except Exception as error:  # The client lets those of httpx and of JSON through.
            status = getattr(error, "http_status_code", None)
            if status == 404 and getattr(error, "error_code", None) in _NOT_FOUND:
                return None
            cause = _masked(str(error)[:300] or type(error).__name__, self._url, self._settings)
        # Outside the handler, since Dagster shows even an exception that `from None` hides.
        raise (StorageError if status and status < 500 else UnreachableError)(
            f"the schema registry at {self.address} cannot be read: {cause.rstrip('. ')}. Nothing "
            "of this batch was loaded. Check that it is up, and that its URL and login are right."
        )


@contextmanager
def open_registry(source: KafkaOptions) -> Iterator[Registry | None]:
    """It asks nothing until a schema is wanted."""
    if source.registry is None:
        yield None
        return
    try:
        import_module("fastavro")
        from confluent_kafka.schema_registry import SchemaRegistryClient
    except ImportError:
        raise DeclarationError(
            "Kafka in Avro needs an extra. Run: pip install 'lakehouse-assets[kafka-avro]'"
        ) from None
    url = DatabaseUrl(source.registry.reveal())
    settings = _DEFAULT_SETTINGS | {
        name.removeprefix(OF_REGISTRY): from_environment(value, f'"{name}" in config')
        for name, value in (source.config or {}).items()
        if name.startswith(OF_REGISTRY)
    }
    # Not in the URL, which httpx logs.
    if login := re.match(r"\w+://([^/]*)@", url.reveal()):
        settings["basic.auth.user.info"] = unquote(login[1])
    client = None
    try:
        if not url.address.startswith(("http://", "https://")):
            raise ValueError("its URL must start with http:// or https://")
        client = SchemaRegistryClient(settings | {"url": url.address})
    except (OSError, TypeError, ValueError) as error:
        cause = _masked(str(error), url, settings)
    if client is None:
        raise DeclarationError(f"The schema registry's client refuses: {cause}. Mend that setting.")
    with client:
        yield Registry(client, url, settings)


def _masked(text: str, url: DatabaseUrl, settings: dict[str, Any]) -> str:
    return mask_url_secrets(mask_settings(text, settings, _SENSITIVE), url)
