"""Compiled expressions as Polars expressions, with the meaning that their SQL has in DuckDB."""
