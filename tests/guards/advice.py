"""Provoking an error, and doing as it says."""

from pathlib import Path

import pytest

import lakehouse_assets as lh


def cases(rows):
    """A row has the advice's words, the steps whose last one fails, and the steps that it advises.

    A step is SQL, a dataset to refresh, or a function of the lakehouse.
    """
    return pytest.mark.parametrize(
        ("advice", "provoking", "advised"),
        rows,
        ids=[f"{number} {row[0]}" for number, row in enumerate(rows)],
    )


def follow(lake, advice, provoking, advised):
    *before, failing = _listed(provoking)
    for step in before:
        _take(lake, step)
    with pytest.raises(lh.LakehouseError) as caught:
        _take(lake, failing)
    assert advice in str(caught.value), caught.value
    for step in _listed(advised):
        _take(lake, failing if step is ... else step)


def folder(lake, name):
    return Path(lake.table(name).uri)


def _listed(steps):
    return steps if isinstance(steps, list) else [steps]


def _take(lake, step):
    if isinstance(step, str):
        lake.sql(step)
    elif isinstance(step, lh.Dataset):
        lake.refresh(step)
    else:
        step(lake)
