"""Datasets as Dagster assets."""
