"""Checking your own function against a recomputation, under random changes."""

import random
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import polars as pl

from lakehouse_assets.errors import DeclarationError, VerifyError
from lakehouse_assets.lakehouse import Lakehouse
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.model.declare import external, silver
from lakehouse_assets.model.report import Report

__all__ = ["check_view"]


def check_view(
    view: Dataset | Callable[..., Any],
    *samples: pl.DataFrame,
    steps: int = 20,
    seed: int = 0,
    allow_rebuild: bool = False,
) -> list[Report]:
    """Keep `view` up over changing copies of `samples`, one for each input, in a scratch folder.

    Each step removes rows, brings rows back, and swaps values between rows. A column that is
    unique in its sample stays unique. Raises `AssertionError` if the view ever differs from a
    recomputation or, unless that is allowed, is rebuilt. Gives each step's report.
    """
    inputs = tuple(external(f"sample.input_{number}") for number in range(len(samples)))
    if not isinstance(view, Dataset):
        dataset = silver(*inputs, name="checked")(view)
    elif view.kind == "view" and len(view.inputs) == len(samples):
        dataset = replace(view, inputs=inputs, engine="polars")
    else:
        raise DeclarationError(
            f"{view.name}: check_view takes a view, and a sample for each input."
        )
    chance, reports = random.Random(seed), []
    with tempfile.TemporaryDirectory() as folder:
        lake = Lakehouse(folder)
        tables = [lake.create(i.name, rows) for i, rows in zip(inputs, samples, strict=True)]
        lake.refresh(dataset)
        versions = list(samples)
        for step in range(1, steps + 1):
            for number in chance.sample(range(len(samples)), chance.randint(1, len(samples))):
                versions[number] = _with_values_swapped(versions[number], chance)
                kept = [chance.random() < 0.8 for _ in range(samples[number].height)]
                tables[number].overwrite(versions[number].filter(pl.Series(kept, dtype=pl.Boolean)))
            reports.append(report := lake.refresh(dataset, strategy="incremental")[dataset.name])
            if report.mode == "rebuild" and not allow_rebuild:
                raise AssertionError(f"Step {step} of seed {seed} was a rebuild. {report.reason}")
            try:
                lake.verify(dataset)
            except VerifyError as error:
                raise AssertionError(f"Step {step} of seed {seed}: {error}") from None
    return reports


def _with_values_swapped(rows: pl.DataFrame, chance: random.Random) -> pl.DataFrame:
    if rows.height < 2:
        return rows
    name, order = chance.choice(rows.columns), list(range(rows.height))
    for _ in range(max(1, rows.height // 20)):
        first, second = chance.sample(range(rows.height), 2)
        order[first], order[second] = order[second], order[first]
    return rows.with_columns(rows[name].gather(order))
