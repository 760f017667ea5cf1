"""Incremental view maintenance.

A function's Polars plan is read into operators, whose change rules turn the inputs' changes into
the view's. Nothing here does I/O.
"""
