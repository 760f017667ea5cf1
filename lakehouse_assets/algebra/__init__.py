"""Polars plans and their change rules. Nothing here does I/O."""
