"""Spark's types and the rules between them: values, casts, arithmetic, order and name scopes."""
