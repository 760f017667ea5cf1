"""Trying our reading of a plan against plain Polars, on a sample, before a view relies on it."""
