"""Running refreshes on a Spark cluster: Spark moves opaque blocks, and Polars evaluates."""
