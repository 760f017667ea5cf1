"""Running the algebra on a Spark cluster: Spark moves opaque blocks, and Polars evaluates."""
