"""The parts of dbt's `manifest.json` that say what a project's tables are."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, field

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.sql.models.files import read_text

_JINJA_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)
_JINJA_TAG = re.compile(r"\{%[-+]?\s*(.*?)\s*[-+]?%\}", re.DOTALL)
_OPENS_BLOCK = re.compile(r"(if|for|macro|call|filter|raw|with|block)\b|set\s+\w+\s*(\||$)")
_THIS = re.compile(r"\{\{-?\s*this\s*-?\}\}")
_JINJA_EXPRESSION = re.compile(r"\{\{.*?\}\}", re.DOTALL)


class DependsOn(Struct):
    nodes: list[str] = []
    macros: list[str] = []


class Column(Struct):
    description: str | None = None


class Config(Struct):
    enabled: bool = True
    materialized: str | None = None
    incremental_strategy: str | None = None
    full_refresh: bool | None = None
    column_types: dict[str, str] = {}
    delimiter: str = ","
    pre_hook: list[Any] = field(name="pre-hook", default_factory=list)
    post_hook: list[Any] = field(name="post-hook", default_factory=list)
    # Only of a test. A model may have any value under these names.
    severity: Any = "error"
    where: Any = None
    error_if: Any = "!= 0"
    fail_calc: Any = "count(*)"


class GenericTest(Struct):
    name: str = ""
    namespace: str | None = None
    kwargs: dict[str, Any] = {}


class Node(Struct):
    """A model, seed, snapshot or source, or something that makes no table, such as a test."""

    resource_type: str
    name: str
    schema: str | None = None
    database: str | None = None
    alias: str | None = None
    identifier: str | None = None
    relation_name: str | None = None
    source_name: str | None = None
    package_name: str = ""
    original_file_path: str = ""
    compiled_path: str | None = None
    root_path: str | None = None
    language: str = "sql"
    raw_code: str = ""
    compiled_code: str | None = None
    description: str | None = None
    columns: dict[str, Column] = {}
    config: Config = field(default_factory=Config)
    depends_on: DependsOn = field(default_factory=DependsOn)
    test_metadata: GenericTest | None = None
    attached_node: str | None = None
    """The model or seed that a test is on."""

    @property
    def table(self) -> str:
        return f"{self.schema}.{self.identifier or self.alias or self.name}".lower()

    @property
    def relation(self) -> str:
        """Its name as `ref` and `source` write it, without the quotes."""
        return f"{self.database.lower()}.{self.table}" if self.database else self.table

    @property
    def names(self) -> list[str]:
        """The whole names of a dataset that takes its place."""
        own = [f"{self.source_name}.{self.name}".lower()] if self.source_name else []
        return [self.table, *own]

    @property
    def names_itself_if_incremental(self) -> bool:
        """Whether an incremental run is sure to write `{{ this }}` into its SQL.

        A branch within another block may be left out, or be the text of a query that Jinja runs.
        """
        pieces, depth = _JINJA_TAG.split(_JINJA_COMMENT.sub("", self.raw_code)), 0
        for tag, text in zip(pieces[1::2], pieces[2::2], strict=True):
            is_branch = not depth and re.fullmatch(r"if\s+is_incremental\(\)", tag)
            if is_branch and any(map(_THIS.fullmatch, _JINJA_EXPRESSION.findall(text))):
                return True
            depth += bool(_OPENS_BLOCK.match(tag)) - tag.startswith("end")
        return False


class Macro(Struct):
    depends_on: DependsOn = field(default_factory=DependsOn)


class Metadata(Struct):
    adapter_type: str | None = None
    project_name: str | None = None
    invocation_id: str | None = None


class Manifest(Struct):
    metadata: Metadata
    nodes: dict[str, Node]
    sources: dict[str, Node] = {}
    macros: dict[str, Macro] = {}

    def sources_of(self, nodes: Sequence[Node]) -> list[Node]:
        """The sources that the nodes read, also through ephemeral models."""
        read = list(dict.fromkeys(name for it in nodes for name in it.depends_on.nodes))
        for name in read:
            if name in self.nodes and self.nodes[name].config.materialized == "ephemeral":
                read += [it for it in self.nodes[name].depends_on.nodes if it not in read]
        return [self.sources[name] for name in read if name in self.sources]

    def calls(self, node: Node, macro: str) -> bool:
        """Whether the node calls a macro of that name, also through others."""
        seen = list(node.depends_on.macros)
        for name in seen:
            inner = self.macros[name].depends_on.macros if name in self.macros else ()
            seen += [it for it in inner if it not in seen]
        return any(name.endswith(f".{macro}") for name in seen)


class _Results(Struct):
    metadata: Metadata
    args: dict[str, Any] = {}


def read_manifest(path: Path) -> Manifest:
    try:
        return msgspec.json.decode(read_text(path), type=Manifest)
    except msgspec.DecodeError as error:
        raise DeclarationError(
            f"{path} is not a dbt manifest ({error}). Run `dbt compile`, and give its "
            "target/manifest.json."
        ) from None


def flags_of(path: Path, manifest: Manifest) -> Mapping[str, Any]:
    """The flags of the command that wrote the manifest, if its results still lie beside it."""
    with suppress(OSError, msgspec.DecodeError):
        stored = path.with_name("run_results.json").read_bytes()
        results = msgspec.json.decode(stored, type=_Results)
        if results.metadata.invocation_id == manifest.metadata.invocation_id:
            return results.args
    return {}
