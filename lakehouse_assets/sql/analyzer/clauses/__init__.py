"""Analyzing the clauses of a query into a logical plan. Nothing here knows a Delta table."""
