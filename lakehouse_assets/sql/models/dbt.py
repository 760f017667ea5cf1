"""`lh.dbt_models`: a view for each model and seed of a compiled dbt project."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.names import is_table_name
from lakehouse_assets.model.pipeline import Declared, Models
from lakehouse_assets.sql.models.dbt_manifest import Manifest, Node, flags_of, read_manifest
from lakehouse_assets.sql.models.dbt_seeds import seed_function
from lakehouse_assets.sql.models.dbt_tests import with_tests
from lakehouse_assets.sql.models.files import located
from lakehouse_assets.sql.models.function import Query
from lakehouse_assets.sql.models.graph import Given, Model, connect, view_named

_DIALECTS = {"duckdb": "duckdb", "spark": "spark", "databricks": "spark"}
# What dbt writes in place of a table's name under --empty and --sample.
_CUT_SHORT = re.compile(
    r"\(select \* from \S+ where (false limit 0|\S+ >= '[^']+\+00:00' and \S+ < '[^']+')\)"
)
_RECOMPILE = "Run `dbt compile --full-refresh`"


def dbt_models(manifest: str | os.PathLike[str], *datasets: Declared) -> Models:
    """Declare a view for each model and seed in a `manifest.json`. `datasets` are its sources."""
    path = located(manifest, "lh.dbt_models", "dbt's target/manifest.json")
    parsed, given = read_manifest(path), Given.of(datasets)
    project = _Project(path, parsed, flags_of(path, parsed))
    project.check()
    nodes = [it for it in parsed.nodes.values() if _is_table(it)]
    sources = parsed.sources_of(nodes)
    stand_ins = _stand_ins([*sources, *nodes], [*parsed.sources.values()], given)
    relations = {it.relation: stand_ins.get(it.relation, it.table) for it in [*sources, *nodes]}
    first: dict[str, Node] = {}
    for node in [*nodes, *sources]:
        table = relations[node.relation]
        if (twin := first.setdefault(table, node)).relation != node.relation:
            raise DeclarationError(
                f"{node.original_file_path}: {node.relation} and {twin.relation} would both be "
                f"{table}, since a lakehouse has one database. Give one another schema or name."
            )
        if twin.resource_type == "source" and table not in given.with_upstream:
            raise DeclarationError(
                f"{node.original_file_path}: no dataset is the source {node.source_name}."
                f'{node.name}. Pass one named "{table}" to lh.dbt_models, such as '
                f'lh.external("{table}") for a table that someone else writes.'
            )
    if not (own := [it for it in nodes if it.relation not in stand_ins]):
        raise DeclarationError(f"{path} has no model to build.")
    seeds = [project.seed(it) for it in own if it.resource_type == "seed"]
    models = [project.model(it) for it in own if it.resource_type != "seed"]
    # Some adapters leave the database out of the names that they write.
    counts = Counter(it.table for it in first.values())
    relations |= {it.table: table for table, it in first.items() if counts[it.table] == 1}
    built = connect(models, given, relations, seeds)
    known = {**given.with_upstream, **{it.name: it for it in built}}

    def dataset_of(node: Node) -> Dataset | None:
        """A source that only tests read is found by its whole name."""
        names = node.names if node.resource_type == "source" else ()
        return next(filter(None, map(known.get, [relations.get(node.relation, ""), *names])), None)

    return with_tests(built, parsed, project.dialect, dataset_of)


def _is_table(node: Node) -> bool:
    """dbt has already written an ephemeral model into those that read it."""
    is_kept = node.config.enabled and node.config.materialized != "ephemeral"
    return is_kept and node.resource_type in ("model", "seed", "snapshot")


def _stand_ins(nodes: Sequence[Node], sources: Sequence[Node], given: Given) -> dict[str, str]:
    """The dataset that takes each relation's place: by its whole name, or else by its last part.

    One with the whole name of any of the `sources`, read or not, is no other's.
    """
    found, named = {}, {name for it in (*nodes, *sources) for name in it.names}
    others = [it for it in nodes if it.resource_type != "model" or it.language != "sql"]
    last_parts = Counter(table.partition(".")[2] for table in {it.table for it in others})
    for node in others:
        choices = [it for it in node.names if it in given.with_upstream][:1]
        if not choices and last_parts[last := node.table.partition(".")[2]] == 1:
            choices = [it for it in given.direct if it.endswith(f".{last}") and it not in named]
        if choices[1:]:
            raise DeclarationError(
                f"{node.original_file_path}: {node.table} could be {' or '.join(choices)}. Pass "
                "only one of them to lh.dbt_models."
            )
        if choices:
            found[node.relation] = choices[0]
    return found


@dataclass(frozen=True)
class _Project:
    path: Path
    manifest: Manifest
    flags: Mapping[str, Any]

    @property
    def dialect(self) -> str:
        return _DIALECTS[self.manifest.metadata.adapter_type or ""]

    def check(self) -> None:
        if (adapter := self.manifest.metadata.adapter_type) not in _DIALECTS:
            raise DeclarationError(
                f"{self.path} is compiled for the adapter {adapter}, whose SQL means other things "
                "than ours. Compile it with dbt-duckdb, dbt-spark or dbt-databricks."
            )
        for flag in filter(self.flags.get, ("empty", "sample")):
            raise DeclarationError(
                f"{self.path} is compiled with --{flag}, so its models leave rows out. "
                f"{_RECOMPILE} without that."
            )

    def seed(self, node: Node) -> Dataset:
        if (file := self._file(node)) is None:
            raise DeclarationError(
                f"The seed {node.original_file_path} is not in {self.path.absolute().parents[1]}. "
                f'Keep the project\'s files with its manifest, or pass a dataset "{node.table}".'
            )
        config = node.config
        function = seed_function(
            file, self.dialect, config.delimiter, config.column_types, node.description or None
        )
        return replace(self._view(node), function=function)

    def model(self, node: Node) -> Model:
        file, instead = node.original_file_path, f'and pass its dataset, "{node.table}"'
        if node.resource_type == "snapshot":
            raise DeclarationError(
                f"{file}: a dbt snapshot is not supported. Keep that history with write=lh.Scd2"
                f"(...), {instead}; or disable it."
            )
        if node.language != "sql":
            raise DeclarationError(
                f"{file}: a Python model is not supported. Write it as a Polars function, "
                f"{instead}; or disable it."
            )
        if node.compiled_code is None:
            raise DeclarationError(
                f"{file} is not compiled in {self.path}, as after `dbt parse` or with --select. "
                f"{_RECOMPILE} on the whole project."
            )
        if not self.flags and _CUT_SHORT.search(node.compiled_code):
            raise DeclarationError(
                f"{file} seems compiled with --empty or --sample, which leave rows out. "
                f"{_RECOMPILE}, and keep run_results.json beside the manifest."
            )
        origin = f"{file}, as compiled" + (
            f" to {node.compiled_path}" if node.compiled_path else ""
        )
        query = Query(self._text(node), self.dialect, origin)
        if node.config.materialized == "incremental":
            self._check_whole(node, query)
        return Model(self._view(node), query, node.description or None)

    def _text(self, node: Node) -> str:
        """Its SQL, with a source's name where dbt-duckdb has written its `external_location`."""
        text = node.compiled_code or ""
        for source in self.manifest.sources_of([node]):
            if re.search(r"^'|\)$", written := source.relation_name or ""):
                name = ".".join(f'"{it}"' for it in source.relation.split("."))
                text = re.sub(rf"(?i)(\b(?:from|join)\s+){re.escape(written)}", rf"\1{name}", text)
        return re.sub("\r\n?", "\n", text)

    def _check_whole(self, node: Node, query: Query) -> None:
        """Refuse the text of an incremental run, which gives only the rows that were new then."""
        file, config = node.original_file_path, node.config
        if config.incremental_strategy == "microbatch" or config.full_refresh is False:
            raise DeclarationError(
                f"{file}: with microbatch, or full_refresh=false, dbt does not compile the query "
                "of the whole table. Make it materialized='table': it is incremental here anyway."
            )
        # Some adapters leave the database out of the names that they write.
        with query.blamed():
            reads_itself = {node.relation, node.table} & {str(it).lower() for it in query.tables}
        unquoted = re.sub('["`]', "", query.text.lower())
        is_named = re.search(rf"\b{re.escape(node.table)}\b", unquoted)
        if reads_itself:
            cause = "was compiled for an incremental run, and reads {{ this }}"
        elif (
            config.full_refresh
            or self.flags.get("full_refresh")
            or (node.names_itself_if_incremental and not is_named)
        ):
            return
        elif "is_incremental" in node.raw_code or self.manifest.calls(node, "is_incremental"):
            cause = "calls is_incremental(), and may have been compiled for an incremental run"
        else:
            return
        raise DeclarationError(
            f"{file} {cause}. We need the query of the whole table, and find the new rows "
            f"ourselves. {_RECOMPILE}, and keep run_results.json beside the manifest."
        )

    def _view(self, node: Node) -> Dataset:
        if not is_table_name(node.table):
            raise DeclarationError(
                f"{node.original_file_path}: {node.table} is not a table name. Give it a schema "
                "and an alias that are a letter and then letters, digits or underscores."
            )
        if node.config.pre_hook or node.config.post_hook:
            warnings.warn(f"{node.original_file_path}: its hooks are not run.", stacklevel=2)
        described = {k: it.description for k, it in node.columns.items() if it.description}
        file = self._file(node) or self.path.absolute()
        return replace(view_named(node.table, str(file)), descriptions=described)

    def _file(self, node: Node) -> Path | None:
        """The project may have moved since it was compiled, so its manifest's place comes first."""
        home = self.path.absolute().parent.parent
        if node.package_name != self.manifest.metadata.project_name:
            home = home / "dbt_packages" / node.package_name
        name = node.original_file_path.replace("\\", "/")
        files = (Path(it, name) for it in (home, node.root_path) if it)
        return next((it for it in files if it.is_file()), None)
