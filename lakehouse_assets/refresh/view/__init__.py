"""Refreshing a view: skip it, apply its inputs' changes, or rebuild it."""
