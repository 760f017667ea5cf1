"""Spark's SQL functions, in one table for each family."""
