"""The check that compares a slice of a table with a recomputation, and the job that runs it."""

from collections.abc import Iterator, Sequence

import dagster as dg

from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.refresh.runner import Runner
from lakehouse_assets.refresh.verifying import verify_table
from lakehouse_assets.resources.hiding import Redactor
from lakehouse_assets.schedules.history import asset_key, check_history

VERIFY = "lakehouse_verify"


def verify_specs(dataset: Dataset) -> list[dg.AssetCheckSpec]:
    """The spec of the verification check. Only a table that is computed has one."""
    about = "A slice of its rows equals a recomputation. It runs only when no refresh runs with it."
    key = asset_key(dataset.name)
    return [dg.AssetCheckSpec(VERIFY, asset=key, description=about)] if dataset.function else []


def verify_checks(tables: Sequence[Dataset]) -> dg.AssetSelection:
    return dg.AssetSelection.checks(*(spec.key for it in tables for spec in verify_specs(it)))


def verify_results(
    context: dg.AssetExecutionContext, runner: Runner, redactor: Redactor, dataset: Dataset
) -> Iterator[dg.AssetCheckResult]:
    key = dg.AssetCheckKey(asset_key(dataset.name), VERIFY)
    # "Materialize all" selects every check along with its asset.
    if context.selected_asset_keys or key not in context.selected_asset_check_keys:
        return
    turn = _next_turn(context.instance, key)
    verdicts = verify_table(runner, dataset, turn=turn)
    differing = [rows for _, rows in verdicts.values() if rows is not None]
    said = [f"{name}: {sentence}" for name, (sentence, _) in verdicts.items()]
    if differing:
        said.append(f"`lakehouse verify {dataset.name}` shows the rows, and the way out.")
    yield dg.AssetCheckResult(
        asset_key=key.asset_key,
        check_name=VERIFY,
        passed=not differing,
        description=redactor.text(" ".join(said)),
        metadata={"turn": turn, "differing_rows": sum(rows.height for rows in differing)},
    )


def _next_turn(instance: dg.DagsterInstance, key: dg.AssetCheckKey) -> int:
    """The slice to verify next. One that differed is repeated, so no other clears the failure."""
    _, last, _ = check_history(instance, key)
    turn = last.metadata["turn"].value if last and "turn" in last.metadata else None
    return turn + last.passed if last and isinstance(turn, int) else 0
