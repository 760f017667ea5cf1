"""Compiles Spark SQL expressions into DuckDB's SQL. Nothing here knows a table."""
