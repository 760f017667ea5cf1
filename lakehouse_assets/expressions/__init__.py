"""Spark SQL's expressions, compiled for DuckDB. Nothing here knows a table."""
