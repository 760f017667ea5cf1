"""Expectations, and a bronze source's own checks, as asset checks."""

import dagster as dg

from lakehouse_assets.assets.rule_text import rule_text
from lakehouse_assets.model.dataset import Dataset
from lakehouse_assets.resources.asset_metadata import code_span
from lakehouse_assets.schedules.history import asset_key

_ACTION_DESCRIPTIONS = {
    "warn": "Rows that break it are kept.",
    "drop": "Rows that break it are dropped.",
    "quarantine": "Rows that break it go to the quarantine table.",
    "fail": "A row that breaks it stops the commit.",
}


def check_specs(dataset: Dataset) -> list[dg.AssetCheckSpec]:
    described = dict(dataset.source.checks) if dataset.source else {}
    for rule in dataset.expect:
        described[rule.name] = f"{rule_text(rule)}\n\n{_ACTION_DESCRIPTIONS[rule.action]}"
    for each in dataset.table_rules:
        meaning = code_span(each.meaning)
        described[each.name] = f"{meaning}\n\n{_ACTION_DESCRIPTIONS[each.action]}"
    key = asset_key(dataset.name)
    return [dg.AssetCheckSpec(name, asset=key, description=it) for name, it in described.items()]
