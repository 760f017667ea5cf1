"""Resolving an expression's names and types, and writing it as DuckDB's SQL."""
