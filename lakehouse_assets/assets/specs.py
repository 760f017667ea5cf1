"""The asset specs of a dataset's table, quarantine table and source."""

import warnings
from collections.abc import Iterator, Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any

import dagster as dg

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.explorer.text import log_text
from lakehouse_assets.model.dataset import Dataset, SqlText
from lakehouse_assets.resources.asset_metadata import code_span, sql_block
from lakehouse_assets.resources.binding import IO_KEY, Binding
from lakehouse_assets.schedules.history import asset_key, landing_key, parents


def table_specs(dataset: Dataset, binding: Binding, code: str | None) -> Iterator[dg.AssetSpec]:
    """The specs of the table and of its quarantine table."""

    kinds = {"python"} if dataset.sink else {"polars", "deltalake"}

    def spec(name: str, metadata: Mapping[str, Any], **own: Any) -> dg.AssetSpec:
        return dg.AssetSpec(
            asset_key(name),
            group_name=dataset.layer if dataset.group_name is None else dataset.group_name,
            kinds=kinds if dataset.kinds is None else set(dataset.kinds),
            owners=dataset.owners,
            tags=dict(dataset.tags),
            metadata={"dagster/table_name": name, **_source_link(dataset), **metadata},
            skippable=True,
            **own,
        ).with_io_manager_key(binding.named(IO_KEY))

    yield spec(
        dataset.name,
        {**_described_columns(dataset), **dataset.metadata},
        deps=parents(dataset),
        description=_description(dataset),
        code_version=code,
        automation_condition=dataset.automation_condition,
        freshness_policy=_freshness(dataset),
    )
    if dataset.quarantine:
        held = f"The rows that the rules of `{dataset.name}` set aside. `_failed` names the rules."
        # One step writes both, so whatever asks for the table asks for this one too.
        along = dg.AutomationCondition.any_deps_match(dg.AutomationCondition.will_be_requested())
        yield spec(
            dataset.quarantine,
            {},
            deps=[asset_key(dataset.name)],
            description=held,
            automation_condition=None if dataset.automation_condition is None else along,
        )


def landing_spec(dataset: Dataset) -> dg.AssetSpec:
    assert dataset.source is not None
    kind, (label, value) = dataset.source.asset_kind, dataset.source.address
    return dg.AssetSpec(
        landing_key(dataset.name),
        group_name="landing",
        description=f"What arrives for `{dataset.name}`.",
        kinds={kind} if kind else None,
        metadata={label: log_text(value)},
    )


def _description(dataset: Dataset) -> str | None:
    if isinstance(function := dataset.function, SqlText):
        return "\n\n".join(filter(None, [dataset.description, sql_block(function.text)]))
    if (source := dataset.source) is None:
        return dataset.description
    return f"The {source.noun} {code_span(log_text(source.address[1]))}, as received."


def _described_columns(dataset: Dataset) -> dict[str, Any]:
    """The UI shows these before a first run, and lays them over the columns of the last one."""
    columns = [dg.TableColumn(name, "", text) for name, text in dataset.descriptions.items()]
    return {"dagster/column_schema": dg.TableSchema(columns)} if columns else {}


def _source_link(dataset: Dataset) -> dict[str, Any]:
    if dataset.declared_at is None or not Path(file := dataset.declared_at[0]).is_file():
        return {}
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        place = dg.LocalFileCodeReference(
            file_path=str(Path(file).resolve()), line_number=dataset.declared_at[1]
        )
        return {"dagster/code_references": dg.CodeReferencesMetadataValue(code_references=[place])}


def _freshness(dataset: Dataset) -> dg.FreshnessPolicy | None:
    given = dataset.freshness
    if given is None or isinstance(given, dg.FreshnessPolicy):
        return given
    if isinstance(given, timedelta) and given >= timedelta(minutes=1):
        return dg.FreshnessPolicy.time_window(fail_window=given)
    raise DeclarationError(
        f"{dataset.name}: freshness is {given!r}. Give a timedelta of a minute or more, or a "
        "dagster.FreshnessPolicy."
    )
