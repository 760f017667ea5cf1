"""Parsing Spark SQL text, with sqlglot."""
