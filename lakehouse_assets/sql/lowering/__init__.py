"""Rewriting a logical plan, and lowering it to a Polars plan that a view can keep up."""
