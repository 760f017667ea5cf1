"""The only code that knows Polars' plan format.

It accepts what it knows and raises `Unprovable` for the rest, so that a new Polars release can
cost speed but not correctness.
"""
