"""The shop's days, dropped into a landing folder."""

import json
import os
from dataclasses import asdict
from pathlib import Path

import polars as pl

from lakehouse_assets.errors import DeclarationError
from lakehouse_assets.model.locations import is_url
from lakehouse_assets.shop.generator import Shop

FIRST_DAYS = 14

_STATE = ".shop.json"
_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"


def days_delivered(landing: str | os.PathLike[str]) -> int:
    return _read_state(_folder(landing))[1]


def deliver(
    landing: str | os.PathLike[str],
    *,
    days: int = 1,
    seed: int | None = None,
    scale: float | None = None,
) -> range:
    """Deliver the next days, and give their numbers. The first delivery sets seed and scale."""
    folder = _folder(landing)
    known, done = _read_state(folder)
    shop = Shop(
        seed=known.seed if seed is None else seed, scale=known.scale if scale is None else scale
    )
    if done and shop != known:
        raise DeclarationError(
            f"{folder} holds a shop with seed {known.seed} and scale {known.scale:g}. "
            "Keep those, or deliver to another landing folder."
        )
    numbers = range(done + 1, done + days + 1)
    for day in numbers:
        _land(shop.products(day), folder / "products" / f"day-{day:05}.parquet")
        _land(shop.customers(day), folder / "customers" / f"day-{day:05}.jsonl")
        _land(shop.orders(day), folder / "orders" / f"day-{day:05}.csv")
        draft = folder / f"{_STATE}.part"
        draft.write_text(json.dumps({**asdict(shop), "days": day}))
        draft.replace(folder / _STATE)
    return numbers


def _folder(landing: str | os.PathLike[str]) -> Path:
    if is_url(os.fspath(landing)):
        raise DeclarationError(f"The shop delivers to a local folder, not to {landing}.")
    return Path(landing).expanduser()


def _read_state(folder: Path) -> tuple[Shop, int]:
    if not (folder / _STATE).exists():
        return Shop(), 0
    state = json.loads((folder / _STATE).read_text())
    return Shop(seed=state["seed"], scale=state["scale"]), state["days"]


def _land(rows: pl.DataFrame, path: Path) -> None:
    if rows.is_empty() or path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    # Renamed into place, so that a sensor never sees half a file.
    draft = path.with_name(f".{path.name}.part")
    if path.suffix == ".parquet":
        rows.write_parquet(draft)
    elif path.suffix == ".csv":
        rows.write_csv(draft, datetime_format=_TIME_FORMAT)
    else:
        rows.with_columns(pl.col(pl.Datetime).dt.strftime(_TIME_FORMAT)).write_ndjson(draft)
    draft.replace(path)
