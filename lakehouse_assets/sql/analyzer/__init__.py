"""Resolving a query's tables, joins and parameters, and writing it as DuckDB's SQL."""
