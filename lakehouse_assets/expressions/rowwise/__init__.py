"""Functions that run in Python, a row at a time, since DuckDB's give other answers than Spark's."""
