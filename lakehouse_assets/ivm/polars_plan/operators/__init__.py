"""Reading each kind of Polars plan node into our operators."""
