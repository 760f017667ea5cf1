"""Incremental view maintenance: reads Polars plans and derives their changes. It does no I/O."""
